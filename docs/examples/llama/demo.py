"""Decodes a Llama through a cache of codes, and checks it against fake quantization."""

import argparse
import json
import math
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
sys.dont_write_bytecode = True

from common import ExampleError, demo_script, heading, job  # noqa: E402

from llama.random_model import write_random_model  # noqa: E402
from llama.results import (  # noqa: E402
    PLACEMENTS,
    print_answers,
    print_costs,
    print_scores,
    print_timing,
    read_scores,
)

EXAMPLE = demo_script.Example(
    folder=HERE,
    command="./dev demo llama",
    family="Llama",
    model="HuggingFaceTB/SmolLM2-135M-Instruct",
    write_random_model=write_random_model,
    positions_key="max_position_embeddings",
    recipes=["int8_kv", "fp8_kv", "int4_kv"],
    score_tokens=512,
    timed="the first recipe's quantizers in a decoding step, at contexts of 128 to 2,048",
)
CHAT_TURN = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def parse_options() -> argparse.Namespace:
    parser = demo_script.make_parser(EXAMPLE, __doc__)
    parser.add_argument(
        "--prompt",
        default="Why is the sky blue?",
        metavar="TEXT",
        help="what to answer or continue (default: %(default)s)",
    )
    parser.add_argument(
        "--new-tokens",
        type=demo_script.at_least(1),
        default=32,
        metavar="N",
        help="generate at most N tokens (default: %(default)s)",
    )
    parser.add_argument(
        "--cache-tokens",
        type=demo_script.at_least(1),
        default=8192,
        metavar="N",
        help="measure bytes, time and memory with N tokens in the cache (default: %(default)s)",
    )
    parser.add_argument(
        "--search",
        type=float,
        metavar="BITS",
        help="also search for a recipe of this many bits for each cached value",
    )
    options: argparse.Namespace = parser.parse_args()
    if options.search is not None and not 0 < options.search < math.inf:
        parser.error("argument --search: must be a positive number")
    return options


def make_prompt(options: argparse.Namespace, model: Path, positions: int) -> job.Prompt:
    tokenizer = job.load_tokenizer(model)
    is_chat = tokenizer.token_to_id("<|im_start|>") is not None
    tokens = tokenizer.encode(CHAT_TURN.format(options.prompt) if is_chat else options.prompt).ids
    if not tokens:
        raise ExampleError("--prompt is empty")
    if len(tokens) + options.new_tokens > positions:
        raise ExampleError(
            f"the prompt's {len(tokens)} tokens and {options.new_tokens} new ones "
            f"exceed the model's {positions} positions"
        )
    stop = json.loads((model / "config.json").read_bytes()).get("eos_token_id")
    stop_tokens = [stop] if isinstance(stop, int) else stop or []
    return job.Prompt(tokens, options.new_tokens, stop_tokens)


def demo() -> None:
    options = parse_options()
    inputs = demo_script.prepare(EXAMPLE, options)
    project, output, model = inputs.project, inputs.output, Path(inputs.job.model)
    inputs.job.prompt = make_prompt(options, model, inputs.positions)
    inputs.job.cache_tokens = options.cache_tokens
    inputs.job.search_bits = options.search or 0
    inputs.job.write(output)

    heading("What --kv-at=cache changes (the files themselves stay as they are)")
    project.configure()
    project.show_diff("model.cpp", "--kv-at=cache")

    heading("Building")
    project.build("all", *(f"llama-{placement}-timing" for placement in PLACEMENTS if options.time))

    for program, title in [
        ("original", "Running the original program"),
        ("kv-cache", "Calibrating, comparing and decoding through attnquant::KvCache"),
        ("product", "Running with those scales and fake quantization at the product"),
        ("cache", "Running with those scales and fake quantization at the cache"),
    ]:
        heading(title)
        project.run(f"llama-{program}", output)
    # A placement that left out the first recipe cannot time it.
    first = inputs.job.recipes[0].label
    timed = [name for name in PLACEMENTS if options.time and first in read_scores(output, name)]
    for placement in timed:
        heading(f"Timing the quantizers at the {placement}")
        project.run(f"llama-{placement}-timing", output)
        (output / "timing.json").replace(output / f"timing-{placement}.json")

    heading(f"Text generated through KvCache, for: {options.prompt}")
    print_answers(output, job.load_tokenizer(model))
    heading("Results")
    print_scores(output, with_perplexity=inputs.is_trained)
    heading(f"With {options.cache_tokens:,} tokens in the cache")
    print_costs(output)
    if timed:
        heading(f"One decoded token with {first}, medians")
        print_timing(output, timed)
    print(f"\nThe calibrated quantizers and their comparisons with float are in {output}")


if __name__ == "__main__":
    sys.exit(demo_script.exit_status(demo))
