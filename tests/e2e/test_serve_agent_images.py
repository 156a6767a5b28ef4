"""An image in Responses or Messages makes the same prompt as in a chat, where transformers checks it."""

import base64

import tiny_vision_models
from image_files import data_url, picture, saved
from serving import serve

IMAGE, OTHER = (saved(picture(64, 64, seed), "PNG") for seed in (0, 1))
QUESTION = "What does it show? " * 4


def test_an_image_reaches_the_model(snug, tmp_path):
    def chat(image):
        parts = [
            {"type": "image_url", "image_url": {"url": data_url(image)}},
            {"type": "text", "text": QUESTION},
        ]
        usage = server.call("/v1/chat/completions", {"messages": user(parts), "max_tokens": 1}).json()[
            "usage"
        ]
        return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]

    def user(parts):
        return [{"role": "user", "content": parts}]

    folder = tiny_vision_models.save("qwen3-vl", tmp_path)
    with serve([snug.path, "serve", folder, "--device", "cpu", "--threads", 1]) as server:
        chat(IMAGE)
        length, cached = chat(IMAGE)
        assert chat(OTHER)[1] < cached  # So the cache tells images apart.

        parts = [
            {"type": "input_image", "image_url": data_url(IMAGE)},
            {"type": "input_text", "text": QUESTION},
        ]
        first = server.call("/v1/responses", {"input": user(parts), "max_output_tokens": 1}).json()
        usage = first["usage"]
        assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (length, cached)
        body = {"previous_response_id": first["id"], "input": "And?", "max_output_tokens": 1}
        assert (
            server.call("/v1/responses", body).json()["usage"]["input_tokens_details"]["cached_tokens"]
            >= cached
        )

        source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(IMAGE).decode()}
        body = {"messages": user([{"type": "image", "source": source}, {"type": "text", "text": QUESTION}])}
        usage = server.call("/v1/messages", body | {"max_tokens": 1}).json()["usage"]
        assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (length - cached, cached)
        assert server.call("/v1/messages/count_tokens", body).json() == {"input_tokens": length}

        def with_result(content):
            body = {"messages": user([{"type": "tool_result", "tool_use_id": "1", "content": content}])}
            return server.call("/v1/messages/count_tokens", body).json()["input_tokens"]

        assert with_result([{"type": "image", "source": source}]) > with_result([]) + 2
