"""A worker's program, written out flat for one output."""

from ulpfuzz.findings import inlining

PROGRAM = """
def function(x, y):
    y[:] = x
    return x

def run(x, y):
    output = function(x, y)
    unrelated = 1 / 0
    y_after = y
    return {"output": output, "unrelated": unrelated, "y_after": y_after}
"""


def test_the_call_stays_where_the_output_is_an_input_that_it_writes_to():
    code, names = inlining.flattened(PROGRAM, {"x": "[1]", "y": "[0]"}, "y_after"), {}
    exec("\n".join(inlining.lines(code)), names)
    assert names["y_after"] == [1]
