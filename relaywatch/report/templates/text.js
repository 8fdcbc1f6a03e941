"use strict";
// Turns a plain diff into rows, and marks the words that differ between an old line and its new one.

const MOST_COMPARISONS = 250000;
const LEAST_LIKENESS = 0.6;

const wordsOf = (line) => line.slice(1).match(/[\p{L}\p{N}_]+|\s+|[^]/gu) ?? [];

// For each of the two lists, whether each word is in their longest common subsequence.
function commonWords(first, second) {
  const lengths = Array.from({ length: first.length + 1 }, () => new Uint16Array(second.length + 1));
  for (let i = first.length - 1; i >= 0; i--) {
    for (let j = second.length - 1; j >= 0; j--) {
      lengths[i][j] = first[i] === second[j]
        ? lengths[i + 1][j + 1] + 1
        : Math.max(lengths[i + 1][j], lengths[i][j + 1]);
    }
  }
  const common = [[], []];
  for (let i = 0, j = 0; i < first.length && j < second.length;) {
    if (first[i] === second[j]) common[0][i++] = common[1][j++] = true;
    else if (lengths[i + 1][j] >= lengths[i][j + 1]) i++;
    else j++;
  }
  const count = (words) => words.filter((word) => /\w/.test(word)).length;
  const shared = count(first.filter((_, index) => common[0][index]));
  return { common, likeness: (2 * shared) / Math.max(count(first) + count(second), 1) };
}

function markWords(row, words, isCommon) {
  row.replaceChildren(row.textContent[0]);
  words.forEach((word, index) => {
    if (isCommon[index] || (index === 0 && !word.trim())) return row.append(word);
    if (row.lastChild.nodeName !== "MARK") row.append(document.createElement("mark"));
    row.lastChild.append(word);
  });
  row.normalize();
}

// Pairs each removed row with the most similar of the next few added rows.
function markChanges(removed, added) {
  let next = 0;
  for (const old of removed) {
    const before = wordsOf(old.textContent);
    let best = { likeness: LEAST_LIKENESS };
    for (let at = next; at < Math.min(next + 4, added.length); at++) {
      const after = wordsOf(added[at].textContent);
      if (before.length * after.length > MOST_COMPARISONS) continue;
      const found = commonWords(before, after);
      if (found.likeness > best.likeness) best = { ...found, at, after };
    }
    if (best.after) {
      markWords(old, before, best.common[0]);
      markWords(added[best.at], best.after, best.common[1]);
      next = best.at + 1;
    }
  }
}

// Numbers the lines that a whole kernel has after the step, and puts the note on the wrong store
// under its line.
function numberLines(pre, rows) {
  const lines = rows.filter((row) => !row.matches(".removed, .gap"));
  lines.forEach((row, index) => { row.dataset.line = index + 1; });
  const note = pre.parentElement.querySelector(".store");
  const line = lines[note?.dataset.storeLine - 1];
  line?.classList.add("wrong-line");
  line?.after(note);
}

// Scrolls a whole kernel to its wrong store, or else to the first store or line that changed.
function scrollToFault(pre) {
  const changed = [...pre.querySelectorAll(".added, .removed")];
  const row = pre.querySelector(".wrong-line") ?? changed.find((each) => /^.\s*\w+\[.*\] = /.test(each.textContent)) ?? changed[0];
  if (!row) return;
  const room = innerHeight - pre.getBoundingClientRect().top;
  let last = row;
  while (last.nextElementSibling?.matches(".added, .removed, .store")) last = last.nextElementSibling;
  // No further than shows them all, since the loops above a store say what its indices mean.
  const hidden = last.offsetTop + last.offsetHeight - Math.min(room, pre.clientHeight);
  const wanted = hidden < 0 ? 0 : Math.min(hidden + 24, row.offsetTop - 40);
  // Space after the last line lets a late one rise to the part of the box that is on the screen.
  const lacking = wanted + pre.clientHeight - pre.scrollHeight;
  if (lacking > 0 && room > 0 && room < pre.clientHeight) {
    pre.style.height = `${pre.clientHeight}px`;
    pre.appendChild(document.createElement("hr")).style.height = `${lacking}px`;
  }
  pre.scrollTop = wanted;
}

function showTextDiff(pre) {
  const kinds = { "+": "added", "-": "removed", "@": "gap" };
  const rows = pre.textContent.split("\n").map((line) => {
    const row = document.createElement("div");
    row.className = kinds[line[0]] ?? "";
    row.textContent = line;
    row.style.setProperty("--hang", `${Math.min(line.slice(1).search(/\S|$/) + 5, 48)}ch`);
    return row;
  });
  let run = { removed: [], added: [] };
  for (const row of [...rows, { className: "" }]) {
    if (!(row.className in run) || (row.className === "removed" && run.added.length)) {
      markChanges(run.removed, run.added);
      run = { removed: [], added: [] };
    }
    run[row.className]?.push(row);
  }
  pre.replaceChildren(...rows);
  if (pre.matches(".whole")) {
    numberLines(pre, rows);
    scrollToFault(pre);
  }
}
