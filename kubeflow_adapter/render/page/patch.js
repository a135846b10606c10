// Make an element equal to a newer one, in place. What stays keeps its focus, its selection and where it is scrolled to.

// These are the reader's or the script's to set.
const KEPT_ATTRIBUTES = ["open", "hidden", "tabindex", "aria-sort", "aria-expanded", "data-done"];

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!old.hasAttribute("data-own") && !old.isEqualNode(fresh)) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (KEPT_ATTRIBUTES.includes(name) || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    patchChildren(old, fresh);
  }
}

// A child without a key goes by its place among those of its kind.
function childrenByKey(parent) {
  const [found, counts] = [new Map(), new Map()];
  for (const child of parent.childNodes) {
    const kind = `${child.nodeName} ${child.dataset?.key ?? child.id ?? ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    found.set(`${kind} ${counts.get(kind)}`, child);
  }
  return found;
}

function patchChildren(old, fresh) {
  const [present, wanted] = [childrenByKey(old), childrenByKey(fresh)];
  for (const [key, child] of present) if (!wanted.has(key)) child.remove();
  for (const [key, child] of wanted) if (present.has(key)) patch(present.get(key), child);
  const children = [...wanted].map(([key, child]) => present.get(key) ?? child);
  if (old.hasAttribute("data-sorted")) old.append(...children.filter((child) => child.parentNode !== old));
  else arrange(old, children);
}

// To move an element is to take its focus away, so the others are moved around the one that has it.
function arrange(parent, children) {
  let place = parent.firstChild;
  for (const child of children) {
    if (child === place || child.contains(document.activeElement)) place = child.nextSibling;
    else parent.insertBefore(child, place);
  }
}
