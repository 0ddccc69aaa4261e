"""Packs the KV cache of a Llama, with no edit to it, and measures what that saves and costs."""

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
from llama.results import print_results  # noqa: E402

EXAMPLE = demo_script.Example(
    folder=HERE,
    command="./dev demo",
    family="Llama",
    model="HuggingFaceTB/SmolLM2-135M-Instruct",
    write_random_model=write_random_model,
    positions_key="max_position_embeddings",
    recipes=["int8_kv", "int4_kv"],
    score_tokens=512,
    timed="a decoding step under each recipe",
    timing_rounds=16,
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
        default=4096,
        metavar="N",
        help="measure bytes and time with N tokens in the cache (default: %(default)s)",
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
    if options.time >= options.cache_tokens:
        parser.error(f"--cache-tokens must exceed the {options.time} steps of --time")
    if options.search and "searched" in (Path(recipe).stem for recipe in options.recipe or []):
        parser.error("--search makes a recipe called searched, so --recipe cannot name one")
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

    heading("What --pack changes (the files themselves stay as they are)")
    project.configure()
    project.show_diff("model.cpp", "--pack")

    heading("Building and running the rewritten copy")
    project.build("all", quiet=True)
    project.run("llama", output)

    heading(f"With {options.cache_tokens:,} tokens in the cache")
    print_results(output, job.load_tokenizer(model), options.prompt)
    print("\nMuch of a gain in speed needs only a fused kernel: see docs/decoding-speed.md.")
    print(f"Each recipe's scales, cache usage and page of errors are in {output}")


if __name__ == "__main__":
    sys.exit(demo_script.exit_status(demo))
