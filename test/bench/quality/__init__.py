"""The benchmark of `./dev bench quality`. docs/quality.md describes it."""
