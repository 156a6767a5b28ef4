"""Images for a pipeline. The engine takes them only as data URLs, so this side reads the files."""

import base64
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from snug._call import Call, Prompt, is_chat
from snug._errors import BadInputError

# Beyond any model's. Asking for it makes the engine load the vision tower, however little memory it has.
UNSCALED_TOKENS = 2**24
_IMAGE_KEYS = ("image", "url", "path", "base64", "image_url")


def _encoded(image: Any) -> bytes:
    """A PIL image, as transformers' load_image() would have it, in a form that loses nothing."""
    from PIL import ImageOps  # Whoever has such an image has the package.

    upright = ImageOps.exif_transpose(image).convert("RGB")
    upright.info.clear()
    buffer = io.BytesIO()
    upright.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _read(source: str | os.PathLike[str]) -> bytes:
    try:
        return Path(source).expanduser().read_bytes()
    except (OSError, ValueError) as error:
        try:
            # transformers takes a text that names no file for base64. These begin the formats that we decode.
            if isinstance(source, str) and source.startswith(("/9j/", "iVBOR", "UklGR", "R0lGO")):
                return base64.b64decode(source)
        except ValueError:
            pass
        cause = error.strerror if isinstance(error, OSError) else error
        raise BadInputError(f"the image {source!r:.80} cannot be read: {cause}. Check the path.") from None


def data_url(image: Any) -> str:
    if isinstance(image, str) and image.startswith("data:"):
        return image
    if isinstance(image, str) and image.startswith(("http://", "https://")):
        raise BadInputError(f"snug fetches no images. Download {image:.80}, and give its path or its bytes.")
    if isinstance(image, str | os.PathLike):
        content = _read(image)
    elif isinstance(image, bytes | bytearray | memoryview):
        content = bytes(image)
    elif hasattr(image, "getexif"):
        try:
            content = _encoded(image)
        except OSError as error:
            raise BadInputError(f"the image cannot be decoded: {error}.") from error
    else:
        raise BadInputError(
            f"an image must be a path, bytes, a data URL or a PIL image, not {type(image).__name__}."
        )
    return "data:image/*;base64," + base64.b64encode(content).decode()


def _with_data_url(part: Any) -> Any:
    if not isinstance(part, Mapping) or part.get("type") not in ("image", "image_url"):
        return part
    image = next((part[key] for key in _IMAGE_KEYS if part.get(key) is not None), None)
    if image is None:
        raise BadInputError("a chat's image part has no image. Write it as {'type': 'image', 'image': PATH}.")
    url = data_url(image.get("url") if isinstance(image, Mapping) else image)
    return {"type": "image_url", "image_url": {"url": url}}


def _with_data_urls(message: Any) -> Any:
    if not isinstance(message, Mapping) or not isinstance(message.get("content"), list | tuple):
        return message
    return {**message, "content": [_with_data_url(part) for part in message["content"]]}


class _TextWithImages(str):
    __slots__ = ("images",)
    images: Sequence[Any]


def _paired(text: Any, images: Any) -> Any:
    if images is None:
        return text
    if not isinstance(text, str):
        raise BadInputError(
            "`images` go with a `text` that is a string. In a chat, put them in its messages."
        )
    prompt = _TextWithImages(text)
    prompt.images = images if isinstance(images, list | tuple) else [images]
    return prompt


def _unpacked(item: Any) -> Any:
    """A dataset's row may be {"images": ..., "text": ...}."""
    return _paired(item.get("text"), item.get("images")) if isinstance(item, Mapping) else item


class ImageCall(Call):
    def fields(self, prompt: Prompt) -> dict[str, Any]:
        if is_chat(prompt):
            return super().fields([_with_data_urls(message) for message in prompt])
        images = prompt.images if isinstance(prompt, _TextWithImages) else []
        return super().fields(prompt) | {"images": [data_url(image) for image in images]}

    def results(self, prompt: Prompt, events: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        given = "".join(prompt) if isinstance(prompt, str) else prompt
        return [{"input_text": given, **result} for result in super().results(given, events)]


def is_text_list(text: object) -> bool:
    return isinstance(text, list | tuple) and len(text) > 0 and all(isinstance(one, str) for one in text)


def as_prompts(images: Any, text: Any) -> Any:
    """One prompt or a batch, from any of the ways in which transformers takes images and texts."""
    if text is None:
        if is_chat(images) and "role" in images[0]:
            return images
        if isinstance(images, Mapping):
            return _unpacked(images)
        if isinstance(images, list | tuple):
            if all(isinstance(one, Mapping) or is_chat(one) for one in images):
                return [_unpacked(one) for one in images]
        elif isinstance(images, Iterable) and not isinstance(images, str | bytes):
            return map(_unpacked, images)
        raise BadInputError("give a `text` with the images, or a chat that holds both.")
    if images is None or not is_text_list(text):
        return _paired(text, images)
    if len(text) == 1 and not (isinstance(images, list | tuple) and len(images) == 1):
        images = [images]
    if not isinstance(images, list | tuple) or len(images) != len(text):
        raise BadInputError(f"there are {len(text)} texts, so `images` must be a list of as many items.")
    return [_paired(*pair) for pair in zip(text, images, strict=True)]
