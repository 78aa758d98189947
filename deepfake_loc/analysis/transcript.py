"""Word-level transcripts from Whisper, which receives only the audio that the voice activity detector accepts."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import binary_dilation, binary_opening, uniform_filter1d

from deepfake_loc.analysis.speech import VoiceActivityDetector
from deepfake_loc.errors import InputError
from deepfake_loc.media.audio import stream_audio
from deepfake_loc.media.container import probe_media
from deepfake_loc.timeline import AUDIO_FRAME_RATE, SAMPLE_RATE, Segment

DEFAULT_MODEL = "openai/whisper-base"
DEFAULT_MODEL_MEGABYTES = 295  # to download

_REQUIRED_MODEL_FILES = (
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "model.safetensors",
)
_MAX_CHUNK_SAMPLES = 28 * SAMPLE_RATE  # Whisper takes 30 s at most
_SAMPLES_PER_FRAME = SAMPLE_RATE // AUDIO_FRAME_RATE
_SPEECH_THRESHOLD = 0.4
_MIN_SPEECH_FRAMES = 5
_SPEECH_PADDING_FRAMES = 10  # kept on each side of speech
_WORD_PADDING_FRAMES = 3  # a word extends no further than this from speech
_PAUSE_SMOOTHING_FRAMES = 11
_MIN_LANGUAGE_DETECTION_SECONDS = 5.0  # of speech; a chunk with less keeps the previous chunk's language
_UNSPACED_LANGUAGES = "zh", "yue", "ja", "th", "lo", "my", "km", "bo"  # in these, each token counts as a word
_MIN_OVERLAP_SECONDS = 0.04
# A limit on tokens ends the repetition loops into which small models fall.
_MIN_TOKEN_LIMIT = 25
_MAX_TOKEN_LIMIT = 440
_MAX_TOKENS_PER_SECOND = 20
_MAX_TOKENS_PER_CHARACTER = 4  # the most bytes that a character has in UTF-8


@dataclass(frozen=True)
class Word:
    """A word with its times in seconds. `suspect` is set by `mark_words`."""

    text: str  # with its leading space, in languages that have one
    start: float
    end: float
    suspect: bool = False


@dataclass(frozen=True)
class Transcript:
    """The words of a clip, and the name of the model that recognized them."""

    words: list[Word]
    language: str  # Whisper's code for the language of most of the words, such as "en"; empty without speech
    model: str

    @property
    def text(self) -> str:
        """All of the words as one string."""
        return "".join(word.text for word in self.words).strip()

    def to_dict(self) -> dict[str, Any]:
        """Return the transcript as JSON-serializable data."""
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Transcript:
        """Rebuild a transcript from what `to_dict` returned."""
        return cls([Word(**row) for row in saved["words"]], saved["language"], saved["model"])


def mark_words(words: Iterable[Word], segments: Sequence[Segment]) -> list[Word]:
    """Return `words` with `suspect` set on those that one of `segments` overlaps.

    The overlap must last 40 ms, or half of the shorter of the two. A segment of the video alone marks nothing,
    nor does one in a single audio source: the words are those of the default mix, and may be another speaker's.
    """
    words = list(words)
    starts, ends = np.array([(word.start, word.end) for word in words]).reshape(-1, 2).T
    is_suspect = np.zeros(len(words), bool)
    for segment in segments:
        if segment.track != "visual" and not segment.source:
            overlaps = np.minimum(ends, segment.end) - np.maximum(starts, segment.start)
            shorter_durations = np.minimum(ends - starts, segment.end - segment.start)
            is_suspect |= overlaps >= np.minimum(shorter_durations / 2, _MIN_OVERLAP_SECONDS)
    return [replace(word, suspect=suspect) for word, suspect in zip(words, is_suspect.tolist(), strict=True)]


def is_downloaded(model: str | Path = DEFAULT_MODEL) -> bool:
    """Return whether `model`, a directory or a hub name, is complete on this machine. This uses no network."""
    return _find_model_directory(model) is not None


def transcribe(
    path: str | Path,
    model: str | Path = DEFAULT_MODEL,
    language: str | None = None,
    on_progress: Callable[[float], object] | None = None,
) -> Transcript:
    """Transcribe a clip of any length.

    Args:
        path: An audio or video file.
        model: A Whisper model's directory or hub name. It is loaded, and downloaded unless `is_downloaded`, only if
            the clip has speech.
        language: A code such as "de". By default, the language of each chunk of up to 28 s is detected.
        on_progress: Called with the seconds that are done, and again at each layer and token so that a slow run is
            not taken for a hung one. It may raise to cancel.
    """
    path = Path(path)
    if not probe_media(path).audio_stream_count:
        return Transcript([], "", str(model))
    report_progress = on_progress or (lambda _: None)
    whisper = None
    words: list[Word] = []
    word_counts_by_language: Counter[str] = Counter()
    chunk_language = language
    for chunk_start, samples, speech_mask in _split_at_pauses(stream_audio(path)):
        chunk_seconds = len(samples) / SAMPLE_RATE
        report_progress(chunk_start)
        if speech_mask.any():
            whisper = whisper or _load_whisper(model)
            if not language and speech_mask.sum() / AUDIO_FRAME_RATE >= _MIN_LANGUAGE_DETECTION_SECONDS:
                chunk_language = None
            # Whisper hallucinates over silence and music, and drops the words after them, so they are cut out.
            kept_frames = np.flatnonzero(binary_dilation(speech_mask, iterations=_SPEECH_PADDING_FRAMES))
            speech = np.concatenate(
                [samples[frame * _SAMPLES_PER_FRAME :][:_SAMPLES_PER_FRAME] for frame in kept_frames]
            )
            chunk_words, chunk_language = whisper.transcribe_chunk(
                speech, chunk_language, partial(report_progress, chunk_start)
            )
            for word in chunk_words:
                times = _restore_word_times(word, kept_frames, speech_mask)
                start, end = (round(chunk_start + min(seconds, chunk_seconds), 3) for seconds in times)
                words.append(Word(word.text, start, end))
                word_counts_by_language[chunk_language] += 1
        report_progress(chunk_start + chunk_seconds)
    main_language = word_counts_by_language.most_common(1)[0][0] if words else ""
    return Transcript(words, main_language, str(model))


def preload_model(path: Path, model: str | Path) -> None:
    """Download and load `model` ahead of `transcribe`, but only if the clip at `path` has speech."""
    if any(speech_mask.any() for _, _, speech_mask in _split_at_pauses(stream_audio(path))):
        _load_whisper(model)


def download_model(model: str | Path) -> Path:
    """Download `model` from the Hugging Face hub, unless it names a directory, and return its directory.

    Raises InputError if the download fails or a file is missing.
    """
    from huggingface_hub import snapshot_download

    cause: Exception | None = None
    if not Path(model).is_dir():
        try:
            snapshot_download(str(model), allow_patterns=["*.json", "*.txt", "model.safetensors"])
        except Exception as error:  # the hub's client passes on the errors of its HTTP library as they are
            cause = error
    if directory := _find_model_directory(model):
        return directory
    if cause:
        raise InputError(
            f"The transcript model {model} is not on this machine and could not be downloaded ({type(cause).__name__})."
            " Check its name and connect once, or give a directory that holds it."
        ) from cause
    raise InputError(f"{model} is not a Whisper model: it must hold {', '.join(_REQUIRED_MODEL_FILES)}.")


def _find_model_directory(model: str | Path) -> Path | None:
    """Return the local directory of `model`, a path or a name in the hub's cache; None if any file is missing."""
    directory = Path(model)
    if not directory.is_dir():
        from huggingface_hub import try_to_load_from_cache

        try:
            config_path = try_to_load_from_cache(str(model), "config.json")
        except ValueError:  # not a hub name
            return None
        if not isinstance(config_path, str):
            return None
        directory = Path(config_path).parent
    return directory if all((directory / name).is_file() for name in _REQUIRED_MODEL_FILES) else None


def _load_whisper(model: str | Path) -> _Whisper:
    """Return the loaded `model`, downloading it first if it is missing. The last one stays in memory."""
    return _get_cached_whisper(_find_model_directory(model) or download_model(model))


def _split_at_pauses(blocks: Iterable[np.ndarray]) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
    """Regroup `blocks` of 16 kHz audio into chunks of at most 28 s, each cut at the clearest pause of its second half.

    Yields each chunk's start in seconds, its samples, and a mask of its speech at 50 frames per second.
    """
    detect_speech = VoiceActivityDetector()

    def to_speech_mask(probabilities: np.ndarray) -> np.ndarray:
        return binary_opening(probabilities > _SPEECH_THRESHOLD, np.ones(_MIN_SPEECH_FRAMES))

    start_seconds = 0.0
    buffer = np.zeros(0, np.float32)
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        while len(buffer) > _MAX_CHUNK_SAMPLES:
            probabilities = detect_speech(buffer[:_MAX_CHUNK_SAMPLES])
            smoothed = uniform_filter1d(probabilities, _PAUSE_SMOOTHING_FRAMES).round(2)
            second_half_reversed = smoothed[: len(smoothed) // 2 : -1]  # so that the latest of equal minima is taken
            frame_count = len(smoothed) - int(second_half_reversed.argmin())
            sample_count = frame_count * _SAMPLES_PER_FRAME
            yield start_seconds, buffer[:sample_count], to_speech_mask(probabilities[:frame_count])
            start_seconds += frame_count / AUDIO_FRAME_RATE
            buffer = buffer[sample_count:]
    if len(buffer) >= _SAMPLES_PER_FRAME:
        yield start_seconds, buffer, to_speech_mask(detect_speech(buffer))


def _restore_word_times(word: Word, kept_frames: np.ndarray, speech_mask: np.ndarray) -> tuple[float, float]:
    """Map the times of `word` from the concatenation of a chunk's `kept_frames` back to seconds in the chunk.

    Whisper stretches a word over an adjacent pause, so the word is trimmed to where `speech_mask` is true.
    """
    first = min(round(word.start * AUDIO_FRAME_RATE), len(kept_frames) - 1)
    frames = kept_frames[first : max(first + 1, round(word.end * AUDIO_FRAME_RATE))]
    contiguous_runs = np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)
    frames = max(contiguous_runs, key=lambda run: speech_mask[run].sum())
    is_near_speech = binary_dilation(speech_mask, iterations=_WORD_PADDING_FRAMES)[frames]
    if is_near_speech.any():
        frames = frames[is_near_speech]
    return float(frames[0] / AUDIO_FRAME_RATE), float((frames[-1] + 1) / AUDIO_FRAME_RATE)


class _Whisper:
    """A Whisper model with word timestamps, loaded from `directory` without the network."""

    def __init__(self, directory: Path) -> None:
        from transformers import WhisperForConditionalGeneration, WhisperProcessor

        try:
            self._model: Any = WhisperForConditionalGeneration.from_pretrained(
                directory, local_files_only=True, use_safetensors=True, attn_implementation="eager"
            )
            self._processor: Any = WhisperProcessor.from_pretrained(directory, local_files_only=True)
        except Exception as error:  # each kind of damaged file has its own error type
            raise InputError(f"The transcript model in {directory} cannot be loaded: {error}") from error
        if not getattr(self._model.generation_config, "alignment_heads", None):
            raise InputError(f"The model in {directory} gives no word times: it has no alignment_heads.")
        self._language_ids: dict[str, int] = getattr(self._model.generation_config, "lang_to_id", None) or {}

    def transcribe_chunk(
        self, samples: np.ndarray, language: str | None, on_step: Callable[[], object]
    ) -> tuple[list[Word], str]:
        """Return the words in at most 30 s of 16 kHz `samples`, and their language, which is detected if None.

        `on_step` is called before each encoder layer and each decoded token.
        """
        import torch

        inputs = self._processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt", return_attention_mask=True)
        token_limit = _MIN_TOKEN_LIMIT + round(_MAX_TOKENS_PER_SECOND * len(samples) / SAMPLE_RATE)
        options: dict[str, Any] = {"max_length": min(_MAX_TOKEN_LIMIT, token_limit)}

        def report_step(*_: object) -> None:
            on_step()  # its result is dropped, since a hook's result would replace the module's input

        with torch.inference_mode(), ExitStack() as hooks:
            for module in (*self._model.model.encoder.layers, self._model.model.decoder):
                hooks.enter_context(module.register_forward_pre_hook(report_step))
            encoder_outputs = self._model.model.encoder(inputs.input_features)
            if self._language_ids:
                if not language:
                    language = self._decode(self._model.detect_language(encoder_outputs=encoder_outputs)).strip("<|>")
                if f"<|{language}|>" not in self._language_ids:
                    raise InputError(f"Whisper knows no language with the code {language!r}.")
                options |= {"language": language, "task": "transcribe"}
            else:  # an English-only model
                language = "en"
            outputs = self._model.generate(
                encoder_outputs=encoder_outputs,
                attention_mask=inputs.attention_mask,
                return_token_timestamps=True,
                force_unique_generate_call=True,
                **options,
            )
        tokens, end_times = outputs["sequences"][0].tolist(), outputs["token_timestamps"][0].tolist()
        return self._merge_tokens(tokens, end_times, language), language

    def _decode(self, tokens: Sequence[int]) -> str:
        return self._processor.decode(tokens, clean_up_tokenization_spaces=False)

    def _merge_tokens(self, tokens: list[int], end_times: list[float], language: str) -> list[Word]:
        """Merge `tokens` into words. Each token lasts from the previous one's time in `end_times` to its own.

        Punctuation is appended to a word's text, but does not extend its time.
        """
        first_special_id = self._processor.tokenizer.eos_token_id
        first_text_index = next((index for index, token in enumerate(tokens[:-1]) if token < first_special_id), 0)
        # transformers gives the first text token no duration, and the second the duration of both.
        second_end = end_times[first_text_index + 1]
        speech_onset = min(second_end, _SPEECH_PADDING_FRAMES / AUDIO_FRAME_RATE)
        end_times[first_text_index] = (second_end + speech_onset) / 2
        words: list[Word] = []
        pending_tokens: list[int] = []
        for index, token in enumerate(tokens):
            if token >= first_special_id:
                continue
            pending_tokens.append(token)
            text = self._decode(pending_tokens)
            if text.endswith("\N{REPLACEMENT CHARACTER}") and len(pending_tokens) < _MAX_TOKENS_PER_CHARACTER:
                continue  # the rest of this character is in the next token
            piece = Word(text, end_times[index - len(pending_tokens)], end_times[index])
            pending_tokens = []
            if not words or text.startswith(" ") or (language in _UNSPACED_LANGUAGES and _has_word_characters(text)):
                words.append(piece)
            else:
                previous = words[-1]
                start = previous.start if _has_word_characters(previous.text) else piece.start
                end = piece.end if _has_word_characters(text) else previous.end
                words[-1] = Word(previous.text + text, start, end)
        return [word for word in words if _has_word_characters(word.text)]


def _has_word_characters(text: str) -> bool:
    """Return whether `text` has a letter, a combining mark or a digit, and so is more than punctuation."""
    return any(unicodedata.category(character)[0] in "LMN" for character in text)


_get_cached_whisper = lru_cache(maxsize=1)(_Whisper)
