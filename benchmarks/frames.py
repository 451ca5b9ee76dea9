"""Times what a page does in Chromium, from inside the page and up to the painted frame."""

from playwright.sync_api import Frame

# Resolves with the page's clock, in seconds, after the first frame in which the condition holds.
_WHEN_PAINTED = """
const has = (selector) => document.querySelector(selector) !== null;
const whenPainted = (holds) => new Promise((resolve) => {
  const check = () => {
    if (!holds()) return;
    observer.disconnect();
    // A task that is queued in an animation frame runs once that frame has been painted.
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() / 1000)));
  };
  const observer = new MutationObserver(check);
  observer.observe(document, { subtree: true, childList: true, attributes: true });
  check();
});
"""
#: The tab has read every log, and has drawn both charts of the checked runs.
FIRST_CHART = (
    "has('.answer .best') && has('.stack[aria-busy=false]') && !has('progress, .plot .nothing')"
)
#: The tab is waiting for nothing more.
SETTLED = f"{FIRST_CHART} && !has('[aria-busy=true]')"


def painted(frame: Frame, condition: str) -> float:
    """Waits for a frame in which the JavaScript `condition` holds. Returns the Unix time then."""
    script = f"""async () => {{
      {_WHEN_PAINTED}
      return performance.timeOrigin / 1000 + await whenPainted(() => {condition});
    }}"""
    return float(frame.evaluate(script))


def follow_link(frame: Frame, fragment: str, condition: str) -> float:
    """The seconds from a change of the address to the first frame in which `condition` holds."""
    script = f"""async (fragment) => {{
      {_WHEN_PAINTED}
      const began = performance.now() / 1000;
      location.hash = fragment;
      return await whenPainted(() => {condition}) - began;
    }}"""
    return float(frame.evaluate(script, fragment))
