"""Loading a vision encoder, and converting its matrices to the types that they run as."""

from gguf import GGMLQuantizationType

from llmchat.core.values.events import Report, ignore
from llmchat.core.weights.convert import FLOATS, KERNEL_TYPES, converted, matrices
from llmchat.core.weights.files import digest
from llmchat.core.weights.quant_cache import with_copies
from llmchat.core.weights.spec import Matrix
from llmchat.core.weights.tensors import size_of
from llmchat.core.weights.vision.assemble import assemble_vision
from llmchat.core.weights.vision.find import EncoderSource
from llmchat.core.weights.vision.read import read_encoder
from llmchat.core.weights.vision.spec import Vision

COPY = "pictures"  # what the cache calls the converted matrices


class StoredVision:
    """An encoder whose sizes have been checked. Its matrices are still on the disk."""

    def __init__(self, source: EncoderSource, text_width: int) -> None:
        self._checkpoint = read_encoder(source)
        self.net = assemble_vision(self._checkpoint, source.family, text_width)
        self.version = digest(self._checkpoint.version, sorted(self._checkpoint.config.values.items()))

    def memory(self, *, quantised: bool) -> int:
        """Return the bytes that its weights take as it runs."""
        new = self._conversions(quantised)
        return sum(size_of(new.get(matrix, matrix)) for matrix in matrices(self.net))

    def runnable(self, *, quantised: bool, report: Report = ignore) -> Vision:
        """Return the encoder, with floats as Q8_0 if `quantised`. The first conversion takes some seconds."""
        return with_copies(self.net, self._conversions(quantised), self._checkpoint, COPY, report)

    def _conversions(self, quantised: bool) -> dict[Matrix, Matrix]:
        """Map matrices to converted ones. An encoder mostly comes as floats in GGUF too, so any file is quantised."""
        large = matrices((self.net.layers, self.net.projections, self.net.deepstack))
        floats = [matrix for matrix in large if quantised and matrix.kind.name in FLOATS]
        without_kernel = [matrix for matrix in matrices(self.net) if matrix.kind.name not in KERNEL_TYPES]
        return {matrix: converted(matrix, GGMLQuantizationType.Q8_0) for matrix in floats + without_kernel}
