"""One EM loop, one restart rule, one gradient route and one account of uncertainty."""
