"""An edit to a shared Lua function must never be inlined into something that means otherwise."""

import pytest

from dispatcher.store.closures import inline

DOUBLE = "local function double(n)\n  local twice = (n or 21) * 2\n  return twice\nend\n"


def using(line):
    return f"local function use(n)\n  local result\n  {line}\n  return result\nend\n"


@pytest.mark.parametrize(
    ("line", "is_inlined"),
    [
        ("result = double(n + 1)", True),
        ("local result = double(math.max(n, 2))", True),
        ("if n > 0 then result = double(n) end", True),
        ("double(n)", True),
        ("result = double()", True),
        ("result = double(n) + double(n + 1)", False),
        ("result = double(n) or math.max(n, 2)", False),
        ("result = 1 + double(n)", False),
    ],
)
def test_an_inlined_call_gives_what_the_call_gave(redis_server, line, is_inlined):
    plain = DOUBLE + using(line)
    inlined = inline("double", DOUBLE, plain)
    assert (inlined != plain) is is_inlined
    run = redis_server.client.eval
    assert run(inlined + "return use(3)", 0) == run(plain + "return use(3)", 0)


def test_an_early_return_is_refused():
    early = DOUBLE.replace("  local", "  if n < 0 then return 0 end\n  local")
    with pytest.raises(ValueError, match="return only at its end"):
        inline("double", early, using("result = double(n)"))


def test_a_name_that_would_hide_the_result_is_refused():
    with pytest.raises(ValueError, match="the name twice"):
        inline("double", DOUBLE, using("local twice = double(n)"))
