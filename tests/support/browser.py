"""Opens a page in headless Chromium, in the frame that a notebook would give it."""

import html
import json
import os
import re
import shutil
import subprocess

PROBE = """<body><script>
document.querySelector("iframe").onload = async ({target}) => {
  const page = target.contentDocument, all = query => [...page.querySelectorAll(query)], tags = {};
  for (const each of all("*")) tags[each.localName] = (tags[each.localName] || 0) + 1;
  document.body.textContent = JSON.stringify({
    tags,
    text: Object.fromEntries(all("[id]").map(each => [each.id, each.textContent])),
    curves: all(".curve").map(each => each.getBoundingClientRect().width),
    marks: all(".mark").length,
    videos: all("video").map(each => each.duration),
    loaded: target.contentWindow.performance.getEntriesByType("resource").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  });
};
</script>"""
QUIET = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --no-proxy-server --virtual-time-budget=10000"""


def inspect(page, folder):
    frame = f'<iframe width="700" srcdoc="{html.escape(page)}"></iframe>'
    (folder / "probe.html").write_text(f'<meta charset="utf-8"><body>{frame}{PROBE}')
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    browser = next(found, None)
    assert browser, "this test needs Chromium on the PATH"
    options = [
        *QUIET.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={folder}/browser",
    ]
    options += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *options, "--dump-dom", (folder / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
