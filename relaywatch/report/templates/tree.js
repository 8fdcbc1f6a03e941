// Filters the list of steps, and keeps the chosen one in view.

const byId = (id) => document.getElementById(id);
const leaves = [...document.querySelectorAll(".leaf")];
const stepOf = (link) => link.getAttribute("href").slice("#step-".length);
const visibleSteps = () => leaves.filter((leaf) => !leaf.hidden).map((leaf) => stepOf(leaf.firstElementChild));
const filterText = () => byId("filter").value.trim().toLowerCase();
const filterNumber = () => filterText().replace(/^step\s*/, "");
const firstMatch = () => visibleSteps().find((step) => step === filterNumber()) ?? visibleSteps()[0];

function matchesFilter(leaf) {
  const texts = [leaf.firstElementChild.title];
  for (let item = leaf; (item = item.parentElement.closest(".branch"));) texts.push(item.firstElementChild.textContent);
  return stepOf(leaf.firstElementChild) === filterNumber() || texts.some((text) => text.toLowerCase().includes(filterText()));
}

// A filter also searches the unchanged steps, so that a user can see whether a pass ran.
function filterTree() {
  for (const leaf of leaves) {
    const isQuiet = leaf.matches(".unchanged") && !byId("unchanged").checked && !leaf.querySelector("[aria-current]");
    leaf.hidden = filterText() ? !matchesFilter(leaf) : isQuiet;
  }
  for (const branch of document.querySelectorAll(".branch")) {
    branch.hidden = !branch.querySelector(".leaf:not([hidden])");
  }
  byId("no-match").hidden = leaves.some((leaf) => !leaf.hidden);
  fitTree();
  const [tree, row] = [byId("tree"), document.querySelector("#tree [aria-current]")];
  const lowest = row.offsetTop + row.offsetHeight + 24 - tree.clientHeight;
  tree.scrollTop = Math.max(lowest, Math.min(tree.scrollTop, row.offsetTop - 24));
}

// Ends the list at the bottom of the window, wherever the header makes it start.
function fitTree() {
  const top = Math.max(document.querySelector(".columns").getBoundingClientRect().top, 12);
  document.querySelector("nav").style.setProperty("--room", `${Math.max(innerHeight - top - 12, 200)}px`);
}

function revealChosenRow() {
  document.querySelector("#tree [aria-current]").scrollIntoView({ block: "nearest" });
}
