// Shows, hides and reorders the page's elements. It never parses text as markup.
"use strict";

/**
 * The elements under `root` that match `selector` and are instances of `type`.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} root
 */
function queryAll(selector, type, root = document) {
  return [...root.querySelectorAll(selector)].flatMap((element) => (element instanceof type ? [element] : []));
}

/**
 * The first result of `queryAll`, for an element that the page always has.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} root
 */
function queryFirst(selector, type, root = document) {
  const element = root.querySelector(selector);
  if (!(element instanceof type)) throw new TypeError(`no ${type.name} matches ${selector}`);
  return element;
}

/** @type {(value: number, min: number, max: number) => number} */
const clamp = (value, min, max) => Math.max(min, Math.min(value, max));

/**
 * Calls `update` now, on each input event, and on `pageshow`: after Back, the browser restores a control's value with
 * no input event.
 * @param {Element} control
 * @param {() => void} update
 */
function bindControl(control, update) {
  control.addEventListener("input", update);
  addEventListener("pageshow", update);
  update();
}

/** @param {Element} listing */
function scrollToFirstRow(listing) {
  queryFirst(".scrolls", HTMLElement, listing).scrollTop = 0;
}

/**
 * Shows the rows whose text cells contain every search term.
 * @param {Element} listing
 */
function filterRows(listing) {
  const terms = queryFirst("input", HTMLInputElement, listing).value.toLowerCase().split(/\s+/).filter(Boolean);
  const rows = queryAll("tbody:not([hidden]) tr", HTMLTableRowElement, listing);
  for (const row of rows) {
    const cells = queryAll("td:not([data-value])", HTMLTableCellElement, row);
    const text = cells.map((cell) => cell.textContent.toLowerCase()).join(" / ");
    row.hidden = !terms.every((term) => text.includes(term));
  }
  const matchCount = rows.filter((row) => !row.hidden).length;
  queryFirst("output", HTMLElement, listing).textContent = terms.length ? `${matchCount} of ${rows.length} rows` : "";
}

const collator = new Intl.Collator("en", { numeric: true });

/**
 * The first click sorts numbers descending and text ascending. An undefined value is last in both directions.
 * @param {Element} listing
 * @param {HTMLTableCellElement} heading
 */
function sortRows(listing, heading) {
  const isNumeric = heading.classList.contains("figure");
  const isDescending = heading.ariaSort ? heading.ariaSort === "ascending" : isNumeric;
  for (const headerCell of queryAll("th", HTMLElement, listing)) headerCell.ariaSort = null;
  heading.ariaSort = isDescending ? "descending" : "ascending";
  /** @type {(left: string, right: string) => number} */
  const compareKeys = isNumeric ? (left, right) => Number(left) - Number(right) : collator.compare;
  const direction = isDescending ? -1 : 1;
  for (const body of queryAll("tbody", HTMLTableSectionElement, listing)) {
    const entries = [...body.rows].map((row) => {
      const cell = row.cells[heading.cellIndex];
      return { row, key: cell.dataset.value ?? cell.textContent };
    });
    entries.sort(
      (left, right) =>
        Number(left.key === "") - Number(right.key === "") || direction * compareKeys(left.key, right.key),
    );
    body.replaceChildren(...entries.map(({ row }) => row));
  }
  scrollToFirstRow(listing);
}

const listings = queryAll(".listing", HTMLElement);
for (const listing of listings) {
  queryFirst("input", HTMLElement, listing).addEventListener("input", () => {
    filterRows(listing);
    scrollToFirstRow(listing);
  });
  for (const heading of queryAll("th", HTMLTableCellElement, listing)) {
    heading.addEventListener("click", () => sortRows(listing, heading));
  }
}

for (const selector of queryAll("#set", HTMLSelectElement)) {
  bindControl(selector, () => {
    for (const element of queryAll("[data-set]", HTMLElement)) element.hidden = element.dataset.set !== selector.value;
    listings.forEach(filterRows);
  });
}

for (const slider of queryAll("#budget", HTMLInputElement)) {
  bindControl(slider, () => {
    queryAll("#budgets .layer", HTMLElement).forEach((layer, stepIndex) => {
      layer.hidden = stepIndex !== slider.valueAsNumber;
    });
    queryAll("[data-budget]", HTMLElement).forEach((panel, stepIndex) => {
      panel.hidden = stepIndex !== slider.valueAsNumber;
      if (!panel.hidden) slider.ariaValueText = panel.dataset.budget ?? null;
    });
  });
}

const COPY_FEEDBACK_MS = 2000;

for (const panel of queryAll("[data-budget]:has(.copy)", HTMLElement)) {
  const button = queryFirst(".copy", HTMLButtonElement, panel);
  const label = button.textContent;
  let resetTimer = 0;
  button.addEventListener("click", async () => {
    const ruleFile = queryFirst("pre", HTMLElement, panel);
    try {
      await navigator.clipboard.writeText(ruleFile.textContent);
      button.textContent = "Copied";
    } catch {
      // The browser denied clipboard access.
      getSelection()?.selectAllChildren(ruleFile);
      button.textContent = "Copy the selected text";
    }
    clearTimeout(resetTimer);
    resetTimer = setTimeout(() => (button.textContent = label), COPY_FEEDBACK_MS);
  });
}

const VIEWPORT_MARGIN_PX = 4;
const TOOLTIP_GAP_PX = 6;
const tooltip = queryFirst("#hint", HTMLElement);
/** @type {Element | null} */
let activeMark = null;

/** @type {(offset: number, max: number) => string} */
const clampToViewport = (offset, max) => `${clamp(offset, VIEWPORT_MARGIN_PX, max - VIEWPORT_MARGIN_PX)}px`;

/**
 * Shows the tooltip of a chart's `mark`, or hides the tooltip if `mark` is null.
 * @param {Element | null} mark
 */
function setActiveMark(mark) {
  activeMark?.classList.remove("pointed");
  activeMark = mark;
  tooltip.textContent = mark?.getAttribute("data-hint")?.trim() ?? "";
  if (!mark) return;
  mark.classList.add("pointed");
  // A modal dialog is in the top layer, so it would cover a tooltip outside it.
  const container = mark.closest("dialog") ?? document.body;
  if (tooltip.parentNode !== container) container.append(tooltip);
  const { left, right, top } = mark.getBoundingClientRect();
  const { clientWidth, clientHeight } = document.documentElement;
  tooltip.style.left = clampToViewport((left + right - tooltip.offsetWidth) / 2, clientWidth - tooltip.offsetWidth);
  tooltip.style.top = clampToViewport(top - tooltip.offsetHeight - TOOLTIP_GAP_PX, clientHeight - tooltip.offsetHeight);
}

// On a touch screen, `:hover` stays on the last mark that was touched, so it is ignored there.
const findHoveredMark = () =>
  matchMedia("(hover: hover)").matches ? document.querySelector("[data-hint]:hover") : null;
const repositionTooltip = () =>
  setActiveMark(activeMark?.closest("figure:focus-visible") ? activeMark : findHoveredMark());
/** @param {Event} event */
const activateTarget = ({ target }) => setActiveMark(target instanceof Element ? target.closest("[data-hint]") : null);
document.addEventListener("pointerover", activateTarget);
// A tap moves the focus after its `pointerover`, which hides the tooltip. Its `click` comes last.
document.addEventListener("click", activateTarget);
document.addEventListener("scroll", repositionTooltip, true);
document.addEventListener("focusout", () => setActiveMark(null));

/** @param {HTMLElement} figure */
function addChartControls(figure) {
  const button = queryFirst(".enlarge", HTMLButtonElement, figure);
  button.addEventListener("click", () => (button.ariaPressed = String(figure.classList.toggle("enlarged"))));
  const marks = queryAll("[data-hint]", Element, figure);
  const title = queryFirst("text", SVGTextElement, figure).textContent.trim();
  figure.ariaLabel = marks.length ? `${title}. Use the arrow keys to read its values.` : title;
  figure.addEventListener("keydown", (event) => {
    if (event.key === "Escape") setActiveMark(null);
    const index = activeMark ? marks.indexOf(activeMark) : -1;
    const nextIndex = { ArrowRight: index + 1, ArrowLeft: index - 1, Home: 0, End: marks.length - 1 }[event.key];
    if (nextIndex === undefined || !marks.length) return;
    event.preventDefault();
    const mark = marks[clamp(nextIndex, 0, marks.length - 1)];
    mark.scrollIntoView({ block: "nearest", inline: "nearest" });
    setActiveMark(mark);
  });
}
queryAll("figure", HTMLElement).forEach(addChartControls);

for (const cell of queryAll("td:has(template)", HTMLElement)) {
  queryFirst("button", HTMLButtonElement, cell).addEventListener("click", () => {
    const { content } = queryFirst("template", HTMLTemplateElement, cell);
    queryFirst("dialog section", HTMLElement).replaceChildren(document.importNode(content, true));
    queryAll("dialog figure", HTMLElement).forEach(addChartControls);
    queryFirst("dialog", HTMLDialogElement).showModal();
  });
}
