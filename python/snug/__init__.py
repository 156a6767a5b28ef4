"""Runs large language models inside a memory budget.

>>> generate = snug.pipeline("text-generation", model="openai-community/gpt2", ram="256MiB")
>>> generate("Gravity is", max_new_tokens=20)
>>> snug.plan("meta-llama/Llama-2-13b-hf", engine="tgi", instance="ml.g5.12xlarge")
>>> snug.explain("crash.log")
"""

from snug._advice import explain, plan
from snug._arguments import GenerationArguments, PipelineArguments
from snug._encoders import FeatureExtractionPipeline, TextClassificationPipeline
from snug._errors import BadInputError, DoesNotFitError, EngineError, EngineStoppedError, SnugError
from snug._pipeline import (
    ImageTextToTextPipeline,
    Pipeline,
    Text2TextGenerationPipeline,
    TextGenerationPipeline,
    pipeline,
)
from snug._program import installed_version
from snug._reports import Cause, Device, Explanation, Fix, Plan

__all__ = [
    "BadInputError",
    "Cause",
    "Device",
    "DoesNotFitError",
    "EngineError",
    "EngineStoppedError",
    "Explanation",
    "FeatureExtractionPipeline",
    "Fix",
    "GenerationArguments",
    "ImageTextToTextPipeline",
    "Pipeline",
    "PipelineArguments",
    "Plan",
    "SnugError",
    "Text2TextGenerationPipeline",
    "TextClassificationPipeline",
    "TextGenerationPipeline",
    "explain",
    "pipeline",
    "plan",
]

__version__ = installed_version()
