"""Every size that depends on the device."""

from typing import NamedTuple


class Shapes(NamedTuple):
    """How work is cut up on one kind of device."""

    #: Whether launching a kernel costs more than idle arithmetic does.
    wide: bool
    #: The entries that the largest array of one block of rows should have.
    block_entries: int
    #: The fewest and the most rows in a block.
    block_rows: tuple[int, int]

    def rows_per_block(self, width: int) -> int:
        """The block size for work that holds `width` numbers for each row."""
        fewest, most = self.block_rows
        return min(max(1 << (self.block_entries // width).bit_length() >> 1, fewest), most)


CPU = Shapes(wide=False, block_entries=1 << 17, block_rows=(256, 4096))
GPU = Shapes(wide=True, block_entries=1 << 26, block_rows=(256, 1 << 22))
