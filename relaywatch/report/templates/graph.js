// Pan, zoom and search for one picture.

const NATURAL_SCALE = 1.25;
const READABLE_SCALE = 1; // at which the smallest labels have a 9 px font
const ZOOM_STEP = 1.3;

class GraphView {
  constructor(root) {
    this.canvas = root.querySelector(".canvas");
    this.svg = this.canvas.querySelector("svg");
    this.field = root.querySelector(".search");
    this.counter = root.querySelector(".matches");
    this.about = root.querySelector(".about");
    this.nodes = readNodes(root);
    this.members = new FoldList(root.querySelector(".members"), (node) => this.choose(node));
    this.wrong = this.nodes.find((node) => node.box.matches(".first-wrong"));
    const { width, height } = this.svg.viewBox.baseVal;
    this.size = { width, height };
    this.matches = [];
    this.listen(root);
    this.open();
  }

  // Fits the picture to the canvas's width as far as it stays readable, and puts the first wrong
  // tensor or the first change in the part of the canvas that is on the screen.
  open() {
    const { width, height } = this.size;
    const scale = Math.min(NATURAL_SCALE, Math.max(this.canvas.clientWidth / width, READABLE_SCALE));
    this.canvas.style.height = `min(72vh, ${Math.ceil(height * scale)}px)`;
    const [across, half] = [this.canvas.clientWidth / scale / 2, this.canvas.clientHeight / scale / 2];
    this.look({ x: width / 2, y: half, scale });
    const changes = [...this.svg.querySelectorAll(".added, .removed, .changed")].map((box) => this.centre(box));
    const target = this.wrong ? this.centre(this.wrong.box) : changes.sort((a, b) => a.y - b.y)[0];
    if (!target) return;
    const below = Math.max(0, this.canvas.getBoundingClientRect().bottom - innerHeight) / scale;
    const unseen = below < 2 * half - 80 ? below : 0;
    const x = width > 2 * across ? Math.max(across, Math.min(target.x, width - across)) : width / 2;
    this.look({ x, y: Math.max(half, Math.min(target.y + unseen / 2, height - half + unseen)) });
  }

  look(change) {
    const { x, y, scale } = (this.view = { ...this.view, ...change });
    const [width, height] = [this.canvas.clientWidth / scale, this.canvas.clientHeight / scale];
    this.svg.setAttribute("viewBox", `${x - width / 2} ${y - height / 2} ${width} ${height}`);
  }

  pointAt(clientX, clientY) {
    return new DOMPoint(clientX, clientY).matrixTransform(this.svg.getScreenCTM().inverse());
  }

  centre(element) {
    const box = element.getBoundingClientRect();
    const { x, y } = this.pointAt(box.left + box.width / 2, box.top + box.height / 2);
    return { x, y };
  }

  pan(right, down) {
    this.look({ x: this.view.x + right / this.view.scale, y: this.view.y + down / this.view.scale });
  }

  zoom(factor, fixed = this.view) {
    const scale = Math.max(0.03, Math.min(this.view.scale * factor, 6));
    const shrink = this.view.scale / scale;
    const moved = (axis) => fixed[axis] + (this.view[axis] - fixed[axis]) * shrink;
    this.look({ x: moved("x"), y: moved("y"), scale });
  }

  command(name) {
    if (name !== "fit") return this.zoom(name === "in" ? ZOOM_STEP : 1 / ZOOM_STEP);
    const { width, height } = this.size;
    const scale = Math.min(this.canvas.clientWidth / width, this.canvas.clientHeight / height);
    this.look({ x: width / 2, y: height / 2, scale });
  }

  // Marks a node and its partner, and opens the fold that holds the node.
  choose(node) {
    const boxes = [node.box, node.partner?.box];
    for (const box of this.svg.querySelectorAll(".node")) box.classList.toggle("chosen", boxes.includes(box));
    this.about.textContent = [node.text, node.changes || node.partner?.changes].join("\n").trim();
    this.about.classList.add("chosen");
    this.members.show(node);
  }

  goTo(node) {
    this.choose(node);
    this.look({ ...this.centre(node.box), scale: Math.max(this.view.scale, READABLE_SCALE) });
    this.canvas.closest(".viewer").scrollIntoView({ block: "nearest" });
  }

  // A node with exactly the name comes first. The rest go down the picture.
  search() {
    const query = this.field.value.trim().toLowerCase();
    const found = this.nodes.filter((node) => query !== "" && node.words.includes(query));
    const boxes = new Map([...new Set(found.map((node) => node.box))].map((box) => [box, this.centre(box).y]));
    const rank = (node) => (node.name.toLowerCase() === query ? -1 - node.side : boxes.get(node.box));
    this.matches = found.sort((a, b) => rank(a) - rank(b));
    for (const box of this.svg.querySelectorAll(".node")) box.classList.toggle("match", boxes.has(box));
    this.members.close();
    this.members.matches = new Set(found);
    this.canvas.classList.toggle("searching", query !== "");
    this.counter.textContent = query ? "no match" : "";
    this.showMatch(0);
  }

  // Opening a fold narrows the canvas, so the fold is brought back into view.
  chooseBox(box) {
    const node = this.nodes.find((each) => each.box === box);
    if (node?.fold) this.goTo(node);
    else if (node) this.choose(node);
  }

  showMatch(number) {
    if (!this.matches.length) return;
    this.match = (number + this.matches.length) % this.matches.length;
    this.counter.textContent = `${this.match + 1} of ${this.matches.length}`;
    this.goTo(this.matches[this.match]);
  }

  listen(root) {
    const { canvas, field, svg } = this;
    for (const button of root.querySelectorAll("[data-zoom]")) {
      button.onclick = () => this.command(button.dataset.zoom);
    }
    field.oninput = () => this.search();
    field.onkeydown = (event) => {
      if (event.key === "Enter") this.showMatch(this.match + (event.shiftKey ? -1 : 1));
    };
    svg.onpointerdown = (event) => {
      this.chooseBox(event.target.closest(".node"));
      svg.setPointerCapture(event.pointerId);
      this.pointer = event;
    };
    svg.onpointermove = (event) => {
      if (!svg.hasPointerCapture(event.pointerId)) return;
      this.pan(this.pointer.clientX - event.clientX, this.pointer.clientY - event.clientY);
      this.pointer = event;
    };
    // The wheel scrolls the page until the picture is clicked. A pinch arrives with ctrlKey set.
    canvas.addEventListener("wheel", (event) => {
      if (event.ctrlKey || event.metaKey) {
        this.zoom(Math.exp(-event.deltaY / 300), this.pointAt(event.clientX, event.clientY));
      } else if (document.activeElement === canvas && this.canScroll(event.deltaY)) {
        this.pan(event.deltaX, event.deltaY);
      } else return;
      event.preventDefault();
    }, { passive: false });
    canvas.onkeydown = (event) => {
      if (event.key === "Enter") this.chooseBox(event.target.closest(".node"));
      const way = { ArrowLeft: [-80, 0], ArrowRight: [80, 0], ArrowUp: [0, -80], ArrowDown: [0, 80] }[event.key];
      if (way) this.pan(...way);
      return !way;
    };
    new ResizeObserver(() => canvas.isConnected && this.look({})).observe(canvas);
  }

  canScroll(down) {
    const half = this.canvas.clientHeight / this.view.scale / 2;
    return down > 0 ? this.view.y + half < this.size.height : down === 0 || this.view.y > half;
  }
}
