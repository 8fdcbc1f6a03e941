// Pan, zoom and search for one picture.

const NATURAL_SCALE = 1.25;
const ZOOM_STEP = 1.3;

class GraphView {
  constructor(root) {
    this.canvas = root.querySelector(".canvas");
    this.svg = this.canvas.querySelector("svg");
    this.field = root.querySelector(".search");
    this.counter = root.querySelector(".matches");
    this.about = root.querySelector(".about");
    this.facts = JSON.parse(root.querySelector("script").textContent);
    this.nodes = [...this.svg.querySelectorAll(".node")].filter((node) => node.id in this.facts);
    const { width, height } = this.svg.viewBox.baseVal;
    this.size = { width, height };
    this.matches = [];
    this.listen(root);
    this.open();
  }

  // Fits the picture to the canvas's width, and scrolls to the first wrong tensor or first change.
  open() {
    const { width, height } = this.size;
    const scale = Math.min(NATURAL_SCALE, Math.max(this.canvas.clientWidth / width, 0.5));
    this.canvas.style.height = `min(72vh, ${Math.ceil(height * scale)}px)`;
    const half = this.canvas.clientHeight / scale / 2;
    this.look({ x: width / 2, y: half, scale });
    const changes = this.nodes.filter((node) => node.matches(".added, .removed, .changed"));
    const wrong = this.svg.querySelector(".first-wrong");
    const y = wrong ? this.centre(wrong).y : Math.min(...changes.map((node) => this.centre(node).y));
    const x = wrong && width * scale > this.canvas.clientWidth + 1 ? this.centre(wrong).x : width / 2;
    this.look({ x, y: Math.max(half, Math.min(y, height - half)) });
  }

  look(change) {
    const { x, y, scale } = (this.view = { ...this.view, ...change });
    const [width, height] = [this.canvas.clientWidth / scale, this.canvas.clientHeight / scale];
    this.svg.setAttribute("viewBox", `${x - width / 2} ${y - height / 2} ${width} ${height}`);
  }

  pointAt(clientX, clientY) {
    return new DOMPoint(clientX, clientY).matrixTransform(this.svg.getScreenCTM().inverse());
  }

  centre(node) {
    const box = node.getBoundingClientRect();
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

  choose(node) {
    const { about, partner } = this.facts[node.id];
    for (const each of this.nodes) each.classList.toggle("chosen", each === node || each.id === partner);
    this.about.textContent = about;
    this.about.classList.add("chosen");
  }

  goTo(node) {
    if (!node) return;
    this.look({ ...this.centre(node), scale: Math.max(this.view.scale, 0.8) });
    this.choose(node);
  }

  search() {
    const query = this.field.value.trim().toLowerCase();
    const isMatch = (node) => query !== "" && this.facts[node.id].words.toLowerCase().includes(query);
    this.matches = this.nodes.filter(isMatch).sort((a, b) => this.centre(a).y - this.centre(b).y);
    for (const node of this.nodes) node.classList.toggle("match", isMatch(node));
    this.canvas.classList.toggle("searching", query !== "");
    this.counter.textContent = query ? "no match" : "";
    this.showMatch(0);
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
      const node = event.target.closest(".node");
      if (node) this.choose(node);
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
