"""The picture that opens docs/helicality.md, drawn by that page's own first example."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"

if __name__ == "__main__":
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", (DOCS / "helicality.md").read_text("utf-8"), re.DOTALL)[1], namespace)
    namespace["figure"].savefig(DOCS / "helicality-controls.png", dpi=80)
