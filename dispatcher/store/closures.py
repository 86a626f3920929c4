"""Redis defines a script's functions anew on each call, which costs more than a publish does.

These rewrites spare a busy script that cost, while each function is written once.
"""

import re

FUNCTION = re.compile(r"^local function (\w+)\((?:[^\n]* end$|.*?^end$)", re.MULTILINE | re.DOTALL)
VARIABLES = re.compile(r"^local (\w+(?:, \w+)*) = .*$", re.MULTILINE)
DEFERRING = """local rest
{kept}
function rest()
{definitions}
local defined = {{{table}}}
rest = function() return defined end
return defined
end"""


def inline(name: str, shared: str, code: str) -> str:
    """Writes out each call in `code` that is a whole statement, alone or as `x = name(...)`."""
    (definition,) = (found[0] for found in FUNCTION.finditer(shared) if found[1] == name)
    if len(re.findall(r"\breturn\b", definition)) > definition.count("\n  return "):
        raise ValueError(f"To be inlined, {name} must return only at its end.")
    parameters, body = definition.replace("\n", "\n  ").split("(", 1)[1].split(")", 1)

    def written_out(call: re.Match[str]) -> str:
        before, local, target, arguments = call.groups()
        if target and re.search(rf"\b{target}\b", parameters + body):
            raise ValueError(f"To be inlined, {name} mustn't use the name {target}.")
        declaration = f"local {target} " if local else ""
        returning = body.replace("return ", f"{target or 'local _'} = ")
        binding = f"local {parameters or '_'} = {arguments or 'nil'}"
        return f"{before}{declaration}do {binding}{returning}"

    calls = rf"(^ +| then )(?:(local )?(\w+) = )?{name}\(((?:[^()\n]|\([^()]*\))*)\)(?= end$|$)"
    return re.sub(calls, written_out, code, flags=re.MULTILINE)


def defer_the_rest(shared: str, text: str, usual: list[str]) -> tuple[str, str]:
    """Functions that aren't among the usual ones are defined on first use."""
    rare = {found[1]: found[0] for found in FUNCTION.finditer(shared) if found[1] not in usual}
    kept = FUNCTION.sub(lambda found: "" if found[1] in rare else found[0], shared)
    code = re.sub(r"--.*", "", kept + text)
    unused = [
        found[0]
        for found in VARIABLES.finditer(kept)
        if all(len(re.findall(rf"\b{name}\b", code)) == 1 for name in found[1].split(", "))
    ]
    kept = VARIABLES.sub(lambda found: "" if found[0] in unused else found[0], kept)
    definitions = "\n".join([*unused, *rare.values()])
    table = ", ".join(f"{name} = {name}" for name in rare)
    calls = re.compile(rf"(?<![\w.:])({'|'.join(rare)})\(")
    kept, text = (calls.sub(r"rest().\1(", each) for each in (kept, text))
    return DEFERRING.format(kept=kept, definitions=definitions, table=table), text
