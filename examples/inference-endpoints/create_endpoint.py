"""Makes a Hugging Face Inference Endpoint from snug's image, and asks it a question."""

import argparse

from huggingface_hub import create_inference_endpoint

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--image", required=True)
parser.add_argument("--model", default="bigscience/bloom-7b1")
parser.add_argument("--instance-type", default="nvidia-t4")
parser.add_argument("--instance-size", default="x4")
parser.add_argument("--name", default="snug")
args = parser.parse_args()

endpoint = create_inference_endpoint(
    args.name,
    repository=args.model,  # It is mounted at /repository, where snug looks.
    framework="custom",
    task="text-generation",
    accelerator="gpu",
    region="us",
    instance_type=args.instance_type,
    instance_size=args.instance_size,
    custom_image={"url": args.image, "port": 80, "healthRoute": "/health"},
)
print(endpoint.wait().client.text_generation("The capital of France is", max_new_tokens=20))
