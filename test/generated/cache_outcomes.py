"""Takes classes with KV caches through each placement and the oracle, and gives each an outcome."""

from typing import NamedTuple

from outcomes import Checker, Outcome, Pass, ToolFailed, unsteadiness


class Passes(NamedTuple):
    at_product: Pass
    at_cache: Pass
    at_cache_again: Pass
    at_cache_reverted: Pass
    packed: Pass
    packed_again: Pass
    packed_reverted: Pass
    packed_later: Pass


class CacheChecker(Checker):
    def runs(self, unit):
        original = unit.read_text()

        def from_the_original():
            unit.write_text(original)
            return unit

        _, at_product = self.run_tool(unit)
        at_cache = self.there_and_back(from_the_original(), "--kv-at=cache")
        packed = self.there_and_back(from_the_original(), "--pack")
        self.run_tool(from_the_original(), "--kv-at=cache")
        _, packed_later = self.run_tool(unit, "--pack")
        return at_product, *at_cache, *packed, packed_later

    def check(self, samples, folder):
        all_passes = [
            passes if isinstance(passes, ToolFailed) else Passes(*passes)
            for passes in self.passes(samples, folder)
        ]
        rows = []
        for sample, passes in zip(samples, all_passes, strict=True):
            if isinstance(passes, ToolFailed):
                rows.append((sample, None, None, None))
            else:
                rows.append(
                    (sample, passes.at_product.text, passes.at_cache.text, passes.packed.text)
                )
        verdicts = self.oracle.judge(rows, folder)
        return [classify(*each) for each in zip(samples, all_passes, verdicts, strict=True)]


def is_remarked(run):
    return any(finding["id"] == "kv-at-product" for finding in run.findings)


def classify(sample, passes, verdict):
    word, _, reason = verdict.partition(": ")
    if word == "broken":
        return Outcome.BROKEN, [reason]
    if isinstance(passes, ToolFailed):
        return Outcome.TOOL_FAILED, [str(passes)]
    said = passes.at_cache.said()
    # One class of several may have been left alone, with a warning.
    if "exactly once" in reason and any("is not quantized" in line for line in said):
        return Outcome.REPORTED, said
    if word == "wrong":
        return Outcome.WRONG_EDIT, [reason, *said]
    for option, runs in (("--kv-at=cache", passes[1:4]), ("--pack", passes[4:7])):
        if fault := unsteadiness(sample, *runs):
            return Outcome.WRONG_EDIT, [f"with {option}, {fault[0]}", *fault[1:]]
    # Wraps that stand at the product stay there, where --pack alone could do better.
    is_stuck = is_remarked(passes.at_cache) and not is_remarked(passes.packed)
    if passes.packed_later.text != passes.packed.text and not is_stuck:
        return Outcome.WRONG_EDIT, ["--pack gives another text after --kv-at=cache"]
    if word == "float":
        return (Outcome.REPORTED, said) if said else (Outcome.SILENT_MISS, [])

    remarks = [is_remarked(passes.at_cache), is_remarked(passes.packed)]
    if sample.place == "no cache":
        if word != "product":
            return Outcome.DISTURBED, ["it has no cache, but is not wrapped at the product"]
        return (Outcome.DISTURBED, said) if any(remarks) else (Outcome.LEFT_ALONE, [])
    if word in ("product", "packed"):
        if remarks != [True, word == "product"]:
            return Outcome.SILENT_MISS, ["it stays at the product with no remark", *said]
        return (Outcome.UNPLACEABLE, []) if sample.place == "product" else (Outcome.REPORTED, said)
    if word == "decoded":
        return Outcome.DECODED, [reason]
    if any(remarks):
        return Outcome.WRONG_EDIT, ["it is at the cache, but a remark denies that", *said]
    return Outcome.REWRITTEN, []
