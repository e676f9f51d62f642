"""MkDocs hooks: list each namespace's public names, and typeset the mathematics."""

import html
import inspect
import pkgutil
import re

from latex2mathml.converter import convert


def on_page_markdown(markdown, **_):
    """Expand `::: quenched.theory` and the like, whose lazy imports a static reader cannot see."""
    return re.sub(r"^::: (quenched\S*)$", lambda line: _entries(line[1]), markdown, flags=re.M)


def on_page_content(content, **_):
    """Write MathML, which browsers draw with no script and no network."""

    def typeset(match):
        return convert(html.unescape(match[2]), display="block" if match[1] == "div" else "inline")

    pattern = r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>'
    return re.sub(pattern, typeset, content, flags=re.S)


def _entries(namespace):
    module = pkgutil.resolve_name(namespace)
    prefix = namespace.replace("quenched", "qn")
    entries = []
    for name in module.__all__:
        item = getattr(module, name)
        if callable(item):
            entries.append(_entry(f"{prefix}.{name}", item))
            for method, value in vars(item).items():
                if isinstance(value, classmethod) and not method.startswith("_"):
                    entries.append(_entry(f"{prefix}.{name}.{method}", getattr(item, method)))
    return "\n".join(entries)


def _entry(name, item):
    if isinstance(item, type) and issubclass(item, Exception):
        call = f"class {item.__name__}({', '.join(base.__name__ for base in item.__bases__)})"
    else:
        parameters = inspect.signature(item).parameters.values()
        plain = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
        call = f"{name}{plain}"
    heading = name.removeprefix("qn.")
    source = f"{item.__module__}.{item.__qualname__}"
    return f"## {heading} {{#{heading}}}\n\n```python\n{call}\n```\n\n::: {source}\n"
