// Shows the chosen step, and handles the pass tree, the theme and the keyboard shortcuts.

const byId = (id) => document.getElementById(id);
const leaves = [...document.querySelectorAll(".leaf")];
const stepOf = (link) => link.getAttribute("href").slice("#step-".length);
let chosenStep = null;
let graphView = null;

function showStep(step) {
  const template = byId(`panel-${step}`);
  if (!template) return false;
  chosenStep = step;
  byId("panel").replaceChildren(template.content.cloneNode(true));
  byId("panel").querySelectorAll(".text pre").forEach(showTextDiff);
  const graph = byId("panel").querySelector(".viewer");
  graphView = graph && new GraphView(graph);
  for (const link of document.querySelectorAll("#tree a, #plot a")) {
    if (stepOf(link) === step) link.setAttribute("aria-current", "step");
    else link.removeAttribute("aria-current");
  }
  filterTree();
  const [tree, row] = [byId("tree"), document.querySelector("#tree [aria-current]")];
  const lowest = row.offsetTop + 2 * row.offsetHeight - tree.clientHeight;
  tree.scrollTop = Math.max(lowest, Math.min(tree.scrollTop, row.offsetTop - row.offsetHeight));
  return true;
}

function goToStep(step) {
  if (!showStep(step)) return;
  // In a notebook the page is a frame with no address of its own.
  if (location.protocol !== "about:") location.hash = `step-${step}`;
  if (byId("panel").getBoundingClientRect().top < 0) byId("panel").scrollIntoView();
}

function followAddress() {
  const step = location.hash.startsWith("#step-") ? location.hash.slice("#step-".length) : null;
  if (step === null || (step !== chosenStep && !showStep(step))) showStep(document.body.dataset.firstStep);
}

// A filter also searches the unchanged steps, so that a user can see whether a pass ran.
function filterTree() {
  const query = byId("filter").value.trim().toLowerCase();
  for (const leaf of leaves) {
    const link = leaf.firstElementChild;
    const isQuiet = leaf.matches(".unchanged") && !byId("unchanged").checked && stepOf(link) !== chosenStep;
    leaf.hidden = query ? !link.title.toLowerCase().includes(query) : isQuiet;
  }
  for (const branch of document.querySelectorAll(".branch")) {
    branch.hidden = !branch.querySelector(".leaf:not([hidden])");
  }
  byId("no-match").hidden = leaves.some((leaf) => !leaf.hidden);
}

const visibleSteps = () => leaves.filter((leaf) => !leaf.hidden).map((leaf) => stepOf(leaf.firstElementChild));

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  try { localStorage.setItem("relaywatch-theme", theme); } catch { /* a sandboxed frame has none */ }
}

function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((document.documentElement.dataset.theme ?? system) === "dark" ? "light" : "dark");
}

const KEYS = {
  j: () => goToStep(visibleSteps().find((step) => +step > +chosenStep)),
  k: () => goToStep(visibleSteps().findLast((step) => +step < +chosenStep)),
  c: () => goToStep(document.body.dataset.culprit),
  u: () => byId("unchanged")?.click(),
  "/": () => byId("filter")?.focus(),
  s: () => graphView?.field.focus(),
  w: () => graphView?.goTo(graphView.svg.querySelector(".first-wrong")),
  "+": () => graphView?.command("in"),
  "=": () => graphView?.command("in"),
  "-": () => graphView?.command("out"),
  0: () => graphView?.command("fit"),
  t: toggleTheme,
  "?": () => byId("keys").showModal(),
};

document.addEventListener("keydown", (event) => {
  if (event.target.matches("input[type=search]")) {
    if (event.key === "Enter" && event.target.id === "filter") goToStep(visibleSteps()[0]);
    else if (event.key !== "Escape") return;
    event.target.blur();
  } else if (Object.hasOwn(KEYS, event.key) && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    KEYS[event.key]();
  }
});

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#step-"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  goToStep(stepOf(link));
});

byId("theme").onclick = toggleTheme;
byId("show-keys").onclick = KEYS["?"];
try {
  const saved = localStorage.getItem("relaywatch-theme");
  if (saved) setTheme(saved);
} catch { /* as above */ }
if (leaves.length) {
  byId("filter").oninput = byId("unchanged").onchange = filterTree;
  addEventListener("hashchange", followAddress);
  followAddress();
}
