"""What the examples' scripts share: inputs, the build and the report."""


class ExampleError(Exception):
    """Something the user can mend. It is printed without a traceback."""


def heading(title: str) -> None:
    print(f"\n== {title}", flush=True)
