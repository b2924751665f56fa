"""Stored genotypes, and the one pass that turns them into `Calls` for each tile of samples."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from scalegk.genotypes import encode
from scalegk.genotypes.calls import Calls, HeldCalls, NoCalls, StoredCalls, join
from scalegk.genotypes.float_calls import FloatCalls
from scalegk.genotypes.notes import CallNotes, moved
from scalegk.genotypes.recoding import WORD
from scalegk.genotypes.retiling import add_blocks_of_tile
from scalegk.genotypes.variants import Variants
from scalegk.runtime.graph import Graph, Handle, inline
from scalegk.runtime.grid import owners_of_rows
from scalegk.runtime.places import Place
from scalegk.runtime.tiling import Tiling
from scalegk.typedefs import Array, Flags, Indexes, Texts

BLOCK_CALLS = 2**23  # calls that one task reads
_FEW_CALLS = 2**20  # dosages that BLAS is done with before Numba could be imported to pack them

BlockEncoder = Callable[[int, int, Handle], Handle]
"""Gives the call that encodes a block: a list of a function and its arguments.

It takes the number of a block of markers, that of a block of samples, and the key of the block's counted alleles.
"""


@dataclass(frozen=True, eq=False)
class Source(ABC):
    """Genotypes that have not been read yet, with their labels.

    Attributes
    ----------
    samples, variants
        The labels of the calls.
    ploidy
        The greatest dosage.
    relatives
        Ungenotyped relatives, who are read after the samples as having no calls.
    contigs
        The contig of each variant, if they are known.
    sexes
        For each sample, 1 for a male, 2 for a female and 0 for neither, if they are known.
    """

    samples: Texts
    variants: Variants
    ploidy: int
    relatives: Texts = field(default_factory=lambda: np.empty(0, object), kw_only=True)
    contigs: Texts | None = field(default=None, kw_only=True)
    sexes: Array | None = field(default=None, kw_only=True)

    @property
    def sex_of_ids(self) -> Array:
        """The sex of each of the `ids`: 1 for a male, 2 for a female and 0 if it is not known."""
        known = np.zeros(0, np.int8) if self.sexes is None else self.sexes
        return np.pad(known, (0, len(self.ids) - len(known)))

    @property
    def ids(self) -> Texts:
        """The samples, and then their ungenotyped `relatives`, who are read as having no calls."""
        return np.concatenate([self.samples, self.relatives])

    @property
    @abstractmethod
    def bytes_per_call(self) -> float:
        """The most bytes that a call can take once it is read."""

    @property
    def has_whole_dosages(self) -> bool:
        """Whether it is known before they are read that the dosages are whole numbers, as a rule."""
        return True

    @property
    def chunk_bytes(self) -> int:
        """The fewest bytes that have to be read at once."""
        return 0

    def take(self, places: Indexes) -> Self:
        """Return a source of the variants at these places alone."""
        contigs = None if self.contigs is None else self.contigs[places]
        return replace(self, variants=self.variants[places], contigs=contigs)

    def _blocks(self, sample_tiles: Tiling, tile_size: int) -> tuple[Tiling, Tiling]:
        """Return the divisions of the markers and of the samples into the blocks that are encoded one by one."""
        words_per_block = max(BLOCK_CALLS // tile_size // WORD, 1)
        return Tiling.regular(len(self.variants), words_per_block * WORD), sample_tiles

    @abstractmethod
    def _block_encoder(self, graph: Graph, markers: Tiling, samples: Tiling) -> BlockEncoder:
        """Add to the graph what the blocks share, and return the function that gives each block's call."""

    def read(
        self,
        graph: Graph,
        tiling: Tiling,
        counted: Flags | None = None,
        chosen: Indexes | None = None,
        folder: Place | None = None,
    ) -> list[Handle]:
        """Add the tasks that read each call once, and return the key of each tile's `Calls`.

        `counted` says which alleles the dosage counts (by default all but the first), and `chosen` which
        markers to keep, in which order, with −1 for one that is absent. With a `folder`, the calls go to files there.
        """
        if not tiling.sizes:
            return []
        counted = self.variants.default_counted if counted is None else counted
        samples_with_calls = len(self.samples) if len(self.variants) else 0
        sample_tiles = Tiling.regular(samples_with_calls, tiling.sizes[0])
        marker_blocks, sample_blocks = self._blocks(sample_tiles, max(tiling.sizes))

        encoder = self._block_encoder(graph, marker_blocks, sample_blocks)
        counted_keys = [graph.share(counted[span]) for span in marker_blocks.slices]
        label_keys = [graph.share(self.variants.labels[span]) for span in marker_blocks.slices]
        chosen_key = None if chosen is None else graph.share(chosen)
        encoded = []
        for i, span in enumerate(sample_blocks.slices):
            ids_key = graph.share(self.samples[span])
            numbers = range(len(marker_blocks))
            blocks = [graph.add(_encode, label_keys[k], ids_key, encoder(k, i, counted_keys[k])) for k in numbers]
            encoded.append(blocks)
        owners = owners_of_rows(tiling)
        tiles = []
        for i, span in enumerate(sample_tiles.slices):
            blocks = add_blocks_of_tile(graph, encoded, sample_blocks, span)
            tiles.append(graph.add(_assemble, blocks, chosen_key, tiling.sizes[i], folder, on=owners[i]))

        markers = len(self.variants) if chosen is None else len(chosen)
        for size in tiling.sizes[len(sample_tiles) :]:
            tiles.append(graph.add(_without_calls, size, markers))
        return tiles


def _encode(variants: Texts, samples: Texts, call: Sequence[Any]) -> Calls:
    """Make the call that encodes a block, and name the sample and the variant of any value that is no genotype."""
    function, *arguments = call
    try:
        return function(*arguments)
    except encode.OutOfRangeError as error:
        raise error.named(variants, samples) from None


def _without_calls(samples: int, markers: int) -> HeldCalls:
    return NoCalls(samples, markers) if markers else FloatCalls([np.empty((0, samples))])


def _assemble(blocks: Sequence[Calls], chosen: Indexes | None, samples: int, folder: Place | None) -> HeldCalls:
    """Join the blocks of a tile, fill it up to so many `samples`, and keep the `chosen` markers."""
    calls = join(blocks)
    if calls.samples != samples:
        calls = calls.padded(samples)
    if chosen is not None:
        calls = calls.take(chosen)
    hemizygous = _hemizygous(blocks, chosen)
    if hemizygous:
        calls = replace(calls, notes=CallNotes(hemizygous=[hemizygous]))
    if folder is None or not calls.markers:
        return calls
    return StoredCalls.of(calls, folder)


def _hemizygous(blocks: Sequence[Calls], chosen: Indexes | None) -> tuple[Indexes, Array] | None:
    """Join the blocks' notes of haploid calls."""
    notes = []
    start = 0
    for block in blocks:
        if block.notes:
            notes += [(places + start, flags) for places, flags in block.notes.hemizygous]
        start += block.markers
    if not notes:
        return None
    places, flags = map(np.concatenate, zip(*notes, strict=True))
    return (places, flags) if chosen is None else moved(places, flags, chosen)


@dataclass(frozen=True, eq=False)
class ArraySource(Source):
    """Genotypes in a Dask or NumPy array.

    Attributes
    ----------
    array
        Allele indexes, (variants, samples, ploidy), or dosages, (variants, samples).
    """

    array: Any

    @property
    def bytes_per_call(self) -> float:
        if self.array.ndim == 3:
            return 0.25 if self.ploidy == 2 else 4
        is_packed = self.array.dtype.kind != "f" and self.ploidy == 2
        return 0.25 if is_packed else max(self.array.itemsize, 4)

    @property
    def has_whole_dosages(self) -> bool:
        return bool(self.array.ndim == 3 or self.array.dtype.kind != "f")

    @property
    def chunk_bytes(self) -> int:
        if isinstance(self.array, np.ndarray):
            return 0
        return int(math.prod(self.array.chunksize) * self.array.itemsize)

    def take(self, places: Indexes) -> Self:
        return replace(super().take(places), array=self.array[places])

    def _blocks(self, sample_tiles: Tiling, tile_size: int) -> tuple[Tiling, Tiling]:
        """Encode the array's own chunks if they are of a fair size, since calls are quicker to move once encoded."""
        may_be_hemizygous = self.array.ndim == 3 and self.array.shape[2] == 2  # whose notes cover a whole tile
        if not isinstance(self.array, np.ndarray) and not may_be_hemizygous:
            markers, samples = (Tiling(tuple(filter(None, sizes))) for sizes in self.array.chunks[:2])
            calls = markers.length * samples.length
            are_many = len(markers) * len(samples) * BLOCK_CALLS > 8 * calls
            if calls and not are_many and math.prod(self.array.chunksize[:2]) <= 2 * BLOCK_CALLS:
                return markers, samples
        return super()._blocks(sample_tiles, tile_size)

    def _block_encoder(self, graph: Graph, markers: Tiling, samples: Tiling) -> BlockEncoder:
        keys = self._block_keys(graph, markers, samples)
        if self.array.ndim == 3:
            return lambda k, i, counted: [encode.from_alleles, keys[k][i], counted]
        pack = self.array.size > _FEW_CALLS
        return lambda k, i, counted: [encode.from_dosage, keys[k][i], counted, self.ploidy, pack]

    def _block_keys(self, graph: Graph, markers: Tiling, samples: Tiling) -> list[list[Handle]]:
        """Add the array to the graph, and return the key of each block of markers in each tile of samples."""
        if isinstance(self.array, np.ndarray):
            return [[graph.share(self.array[rows, columns]) for columns in samples.slices] for rows in markers.slices]
        if self.array.ndim == 2:
            return graph.include(self.array.rechunk((markers.sizes, samples.sizes)))
        keys = graph.include(self.array.rechunk((markers.sizes, samples.sizes, -1)))
        return [[key for (key,) in row] for row in keys]


BedReader = Callable[[slice | Indexes, slice | Indexes], Array]
"""Reads some rows and columns of a .bed, which has a row for each variant and four samples in each byte."""


@dataclass(frozen=True, eq=False)
class BedSource(Source):
    """Genotypes in a PLINK .bed, which go to bit planes without being expanded.

    Attributes
    ----------
    read_bytes
        The reader of the file.
    variant_places, sample_places
        The place in the file of each variant and of each sample. None stands for all, in the order of the file.
    """

    read_bytes: BedReader
    variant_places: Indexes | None = None
    sample_places: Indexes | None = None

    @property
    def bytes_per_call(self) -> float:
        return 0.25

    def take(self, places: Indexes) -> Self:
        in_file = places if self.variant_places is None else self.variant_places[places]
        return replace(super().take(places), variant_places=in_file)

    def _block_encoder(self, graph: Graph, markers: Tiling, samples: Tiling) -> BlockEncoder:
        readers: list[tuple[Any, ...]]
        if self.variant_places is None:
            readers = [(self.read_bytes, span) for span in markers.slices]
        else:
            readers = [(_rows, self.read_bytes, graph.share(self.variant_places[span])) for span in markers.slices]
        tiles = [self._tile_in_file(graph, span) for span in samples.slices]

        def encode_block(k: int, i: int, counted: Handle) -> Handle:
            columns, encoder, arguments = tiles[i]
            return [encoder, inline(*readers[k], columns), counted, *arguments]

        return encode_block

    def _tile_in_file(self, graph: Graph, span: slice) -> tuple[Handle, Callable[..., Calls], list[Handle]]:
        """Return the columns of bytes that hold a tile of samples, their encoder, and its last arguments."""
        places = np.arange(span.start, span.stop) if self.sample_places is None else self.sample_places[span]
        first_byte = int(places.min()) // 4
        covering = slice(first_byte, int(places.max()) // 4 + 1)
        if np.all(np.diff(places) == 1):
            return covering, encode.from_bed, [int(places[0]) % 4, len(places)]
        needed_bytes, byte_of_sample = np.unique(places // 4, return_inverse=True)
        if covering.stop - covering.start <= min(2 * len(needed_bytes), len(places)):
            return covering, _from_bed_among, [graph.share(places - 4 * first_byte)]
        # The samples are scattered. Reading all that lies between them would cost each tile the whole file.
        return graph.share(needed_bytes), _from_bed_among, [graph.share(4 * byte_of_sample + places % 4)]


def _rows(read_bytes: BedReader, places: Indexes, columns: slice | Indexes) -> Array:
    """Read some columns of the variants at these places. A run of them is read as one piece, which is faster."""
    if np.all(np.diff(places) == 1):
        return read_bytes(slice(places[0], places[-1] + 1), columns)
    return read_bytes(places, columns)


def _from_bed_among(data: Array, counted: Flags, places: Indexes) -> Calls:
    """Encode all the calls in `data`, (markers, bytes) of a .bed, and keep the samples at these places among them."""
    return encode.from_bed(data, counted, 0, 4 * data.shape[1]).among(places)


@dataclass(frozen=True, eq=False)
class BlankSource(Source):
    """Samples with no markers, for models whose kernels use none."""

    @classmethod
    def of(cls, samples: Texts) -> "BlankSource":
        """Return the source of these samples."""
        no_variants = Variants(np.empty(0, object), np.empty(0, object), np.empty((0, 2), object))
        return cls(samples, no_variants, 2)

    @property
    def bytes_per_call(self) -> float:
        return 0.25

    def _block_encoder(self, graph: Graph, markers: Tiling, samples: Tiling) -> BlockEncoder:
        return lambda k, i, counted: None
