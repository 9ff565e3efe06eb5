"""`python -m jbayes`: fit two classic data sets, and say on which device."""

import jax

import jbayes as jb


def main() -> None:
    device, key = jax.devices()[0], jax.random.key(0)
    print(f"JAX {jax.__version__}, device: {device.device_kind} ({device.platform})")

    print("\nMajor earthquakes in each year, 1900-2006")
    counts = jb.datasets.earthquakes()
    fit = jb.fit(key, jb.HMM(jb.Poisson(), 3), counts, restarts=20)
    model = jb.sort(fit.model, fit.model.emissions.rate)
    print(fit.replace(model=model))
    print("  most probable states:", "".join(map(str, jb.hmm.viterbi(model, counts)[0].tolist())))

    print("\nOld Faithful's eruptions: duration and wait, in minutes")
    print(jb.fit(key, jb.Mixture(jb.MultivariateNormal(), 2), jb.datasets.faithful()))


if __name__ == "__main__":
    main()
