// Reads the nodes of a picture, drawn or folded, and lists the members of an open fold.

const PHRASES = JSON.parse(document.getElementById("phrases").textContent);
const STATE_MARKS = { added: "+ ", removed: "- ", changed: "~ ", kept: "" };

// A node's `box` is its element in the picture, or its fold's. `picture/inline.py` writes the data.
function readNodes(root) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const boxes = new Map([...root.querySelectorAll(".node")].map((box) => [box.id, box]));
  const sides = data.nodes.map((entries, side) => new Map(entries.map(([index, partnerIndex, ...numbers]) => {
    const [name, op, args, facts, state, changes] = numbers.map((number) => PHRASES[number]);
    const head = args ? `${name} = ${op}${args}` : `${op} ${name}`.trim();
    const text = [head, facts, state].filter(Boolean).join("   ");
    const words = `${name} ${op} ${facts} ${state}`.toLowerCase();
    return [index, { side, partnerIndex, name, head, facts, state, changes, text, words, box: boxes.get("ba"[side] + index) }];
  })));
  sides.forEach((nodes, side) => {
    for (const node of nodes.values()) node.partner = sides[1 - side].get(node.partnerIndex);
    for (const indices of data.folds[side]) {
      const [fold, box] = [indices.map((index) => nodes.get(index)), boxes.get(`${"ba"[side]}${indices[0]}f`)];
      for (const node of fold) Object.assign(node, { fold, box });
      box.setAttribute("tabindex", "0");
      box.setAttribute("role", "button");
    }
  });
  return sides.flatMap((nodes) => [...nodes.values()]);
}

class FoldList {
  constructor(root, choose) {
    Object.assign(this, { root, choose, list: root.querySelector("ol"), matches: new Set() });
    root.querySelector("button").onclick = () => this.close();
  }

  close() {
    this.root.hidden = true;
    this.fold = null;
  }

  // Opens the fold that holds a node, and scrolls to that node. One that is drawn closes the list.
  show(node) {
    if (!node.fold) return this.close();
    if (this.fold !== node.fold) {
      this.fold = node.fold;
      this.root.hidden = false;
      this.root.querySelector("b").textContent = `${this.fold.length} folded operators, ${["before", "after"][node.side]} the step`;
      this.list.replaceChildren(...this.fold.map((member) => this.row(member)));
    }
    this.list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    const row = this.list.children[this.fold.indexOf(node)];
    row.firstChild.setAttribute("aria-current", "true");
    const top = row.offsetTop - this.list.scrollTop;
    if (top < 0 || top + row.offsetHeight > this.list.clientHeight) this.list.scrollTop = row.offsetTop - this.list.clientHeight / 3;
  }

  row(node) {
    const [row, button, facts] = ["li", "button", "span"].map((name) => document.createElement(name));
    facts.className = "muted";
    facts.textContent = `${node.facts}\n${node.changes}`.trim();
    button.className = node.state;
    button.classList.toggle("unmatched", this.matches.size > 0 && !this.matches.has(node));
    button.append(STATE_MARKS[node.state] + node.head, facts);
    button.onclick = () => this.choose(node);
    row.append(button);
    return row;
  }
}
