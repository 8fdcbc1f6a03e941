// Shows the chosen step, and handles the theme and the keyboard shortcuts.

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
  return true;
}

function goToStep(step) {
  if (!showStep(step)) return;
  // In a notebook the page is a frame with no address of its own.
  if (location.protocol !== "about:") location.hash = `step-${step}`;
  if (byId("panel").getBoundingClientRect().top < 0) byId("panel").scrollIntoView();
  revealChosenRow();
}

// Shows the fault of the chosen step if that is wrong, and otherwise the culprit's.
function goToFault() {
  if (!document.querySelector("#tree :is(.drift, .crash) > [aria-current]")) {
    if (!document.body.dataset.culprit) return;
    goToStep(document.body.dataset.culprit);
  }
  const find = (selector) => byId("panel").querySelector(selector);
  const kernel = find("pre.whole");
  if (graphView?.wrong && !find(".wrong-line")) return graphView.goTo(graphView.wrong);
  if (kernel) {
    kernel.parentElement.open = true;
    scrollToFault(kernel);
  }
  (kernel?.parentElement ?? find(".traceback") ?? find(".maps") ?? find(".bar")).scrollIntoView({ block: "nearest" });
}

function followAddress() {
  const step = location.hash.startsWith("#step-") ? location.hash.slice("#step-".length) : null;
  if (step !== null && (step === chosenStep || showStep(step))) return;
  showStep(document.body.dataset.firstStep);
  if (step === null) return;
  const notice = Object.assign(document.createElement("p"), { className: "notice", role: "alert" });
  notice.textContent = `This run has no step ${step}. Its steps are 0 to ${leaves.length - 1}.`;
  byId("panel").querySelector(".bar").append(notice);
}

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
  w: goToFault,
  "+": () => graphView?.command("in"),
  "=": () => graphView?.command("in"),
  "-": () => graphView?.command("out"),
  0: () => graphView?.command("fit"),
  t: toggleTheme,
  Escape: () => graphView?.members.close(),
  "?": () => byId("keys").showModal(),
};

document.addEventListener("keydown", (event) => {
  if (byId("keys").open) return;
  if (event.target.matches("input[type=search]")) {
    if (event.key === "Escape") {
      event.target.value = "";
      event.target.oninput();
    } else if (event.key === "Enter" && event.target.id === "filter") goToStep(firstMatch());
    else return;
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
  if ("fault" in link.dataset) goToFault();
});

byId("theme").onclick = toggleTheme;
byId("show-keys").onclick = KEYS["?"];
try {
  const saved = localStorage.getItem("relaywatch-theme");
  if (saved) setTheme(saved);
} catch { /* as above */ }
if (leaves.length) {
  byId("filter").oninput = filterTree;
  byId("unchanged").onchange = () => {
    filterTree();
    revealChosenRow();
  };
  for (const name of ["scroll", "resize"]) addEventListener(name, fitTree);
  addEventListener("hashchange", followAddress);
  followAddress();
}
