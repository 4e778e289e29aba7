// Conveniences. Every page and action works without them.

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, select");
  const search = document.getElementById("search");
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey && search instanceof HTMLInputElement) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});

/**
 * Whether changing the page would take something out of the reader's hands.
 * @param {Element} main
 * @returns {boolean}
 */
function isInUse(main) {
  return main.querySelector("details[open], form:hover") !== null || getSelection()?.isCollapsed === false;
}

/**
 * Swaps an element for its fresh version. The keyboard's focus stays on its control, if that still exists.
 * @param {Element | null} shown
 * @param {Element | null} fresh
 */
function swap(shown, fresh) {
  if (!shown || !fresh || shown.isEqualNode(fresh)) return;
  /** @param {Element | null} control */
  const purpose = (control) =>
    control?.getAttribute("href") ?? control?.closest("form")?.action ?? control?.textContent;
  const focused = shown.contains(document.activeElement) ? purpose(document.activeElement) : null;
  shown.replaceWith(fresh);
  const same = [...fresh.querySelectorAll("a, button, summary")].find((control) => purpose(control) === focused);
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
}

/**
 * Fetches the page again, for as long as the server asks for that.
 * @returns {Promise<void>}
 */
async function keepFresh() {
  for (;;) {
    const main = document.querySelector("main[data-refresh]");
    if (!main) return;
    await new Promise((resolve) => setTimeout(resolve, Number(main.getAttribute("data-refresh")) * 1000));
    if (document.hidden) continue;
    const response = await fetch(location.href).catch(() => null);
    if (response?.redirected) return location.reload();
    const text = response?.ok ? await response.text().catch(() => null) : null;
    // A page that looks healthy and is an hour old would mislead.
    document.body.classList.toggle("stale", text === null);
    if (text === null) continue;
    const fresh = new DOMParser().parseFromString(text, "text/html");
    swap(document.getElementById("dead"), fresh.getElementById("dead"));
    if (!isInUse(main)) swap(main, fresh.getElementById("main"));
  }
}

// By the second click of a double-click, another row's button, the opposite one or a link may be under the pointer.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target instanceof Element && event.target.closest("a, button")) event.preventDefault();
});

// The page that an action leads back to opens where this one was scrolled to.
document.addEventListener("submit", () => sessionStorage.setItem("place", `${scrollY} ${location.pathname}`));

const address = new URL(location.href);
if (address.searchParams.has("done")) {
  const [top, page] = sessionStorage.getItem("place")?.split(" ") ?? [];
  if (page === address.pathname) scrollTo(0, Number(top));
  // The report of an action is shown once, and not again on a reload or a refresh.
  for (const name of ["done", "count", "left", "held"]) address.searchParams.delete(name);
  history.replaceState(null, "", address);
}

keepFresh();
