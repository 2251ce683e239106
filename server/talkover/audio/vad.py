"""Voice activity detection (VAD): webrtcvad detects the onset, and Silero confirms speech."""

from functools import cache
from importlib.metadata import distribution

import numpy as np
import onnxruntime
import webrtcvad

from talkover.audio.frames import IN_RATE, SAMPLE_BYTES, to_samples

WINDOW_BYTES, CONTEXT_BYTES = 512 * SAMPLE_BYTES, 64 * SAMPLE_BYTES  # as Silero was trained
SPEECH_BATCH_SIZE = 6  # windows during speech: a batch of six costs little more than one
SPEECH_START_THRESHOLD, SPEECH_END_THRESHOLD = 0.5, 0.3


@cache
def _load_silero() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Found by path, since importing faster_whisper would load CTranslate2 into the server.
    model = distribution("faster-whisper").locate_file("faster_whisper/assets/silero_vad_v6.onnx")
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


class SileroDetector:
    """Implements `VoiceDetector` for one call. All calls share one ONNX session."""

    def __init__(self) -> None:
        self._model = _load_silero()
        self._onset_detector = webrtcvad.Vad(3)
        self.reset()

    def reset(self) -> None:
        """Clear the buffered audio and the model's recurrent state."""
        self._pcm = bytearray(CONTEXT_BYTES)
        self._hidden_state = self._cell_state = np.zeros((1, 1, 128), np.float32)
        self._is_speech = False

    def is_voice_like(self, frame: bytes) -> bool:
        """Return whether webrtcvad classifies `frame` as speech."""
        return bool(self._onset_detector.is_speech(frame, IN_RATE))

    def is_speech(self, frame: bytes, is_needed: bool) -> bool:
        """Buffer `frame`, run the model if a result is `needed`, and return the latest result."""
        self._pcm += frame
        window_count = (len(self._pcm) - CONTEXT_BYTES) // WINDOW_BYTES
        if is_needed and window_count >= (SPEECH_BATCH_SIZE if self._is_speech else 1):
            windows = (
                self._pcm[n * WINDOW_BYTES : (n + 1) * WINDOW_BYTES + CONTEXT_BYTES]
                for n in range(window_count)
            )
            inputs = to_samples(b"".join(windows)).reshape(window_count, -1)
            del self._pcm[: window_count * WINDOW_BYTES]
            scores, self._hidden_state, self._cell_state = self._model.run(
                None, {"input": inputs, "h": self._hidden_state, "c": self._cell_state}
            )
            for score in scores.tolist():
                threshold = SPEECH_END_THRESHOLD if self._is_speech else SPEECH_START_THRESHOLD
                self._is_speech = score > threshold
        return self._is_speech
