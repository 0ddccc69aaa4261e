"""Rewrites GPT-2, calibrates it, and measures what quantized keys and values cost."""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
sys.dont_write_bytecode = True

from common import demo_script, heading  # noqa: E402
from common.report import print_results  # noqa: E402

from gpt2.random_model import write_random_model  # noqa: E402

EXAMPLE = demo_script.Example(
    folder=HERE,
    command="./dev demo gpt2",
    family="GPT-2",
    model="distilbert/distilgpt2",
    write_random_model=write_random_model,
    positions_key="n_positions",
    recipes=["fp8_kv", "int8_kv", str(HERE / "int4_per_token_kv.yaml")],
    score_tokens=4096,
    timed="a forward pass under each recipe",
)


def demo() -> None:
    inputs = demo_script.prepare(EXAMPLE, demo_script.make_parser(EXAMPLE, __doc__).parse_args())
    project, output = inputs.project, inputs.output
    inputs.job.write(output)
    if not inputs.is_trained:
        print("The results give logit error in place of perplexity.")

    heading("What attnquant changes (the files themselves stay as they are)")
    project.configure()
    project.show_diff("model.cpp")

    heading("Building the original program and a rewritten copy")
    project.build("all")

    heading("Running the rewritten copy")
    project.run("gpt2-quantized", output)

    heading("Running the original program")
    project.run("gpt2-original", output)

    heading("Results")
    print_results(output, with_perplexity=inputs.is_trained)
    print(f"\nThe calibrated quantizers are in {output}")
    print("Open a recipe's page in a browser to see where its error arises:")
    for recipe in inputs.job.recipes:
        print(f"  {output / recipe.label}.html")


if __name__ == "__main__":
    sys.exit(demo_script.exit_status(demo))
