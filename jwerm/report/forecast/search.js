for (const box of document.querySelectorAll("input[type=search]")) {
  const section = box.closest("section");
  const rest = section.querySelector(".rest");
  const status = section.querySelector("[role=status]");
  const entries = [...section.querySelectorAll(".entry")].map(
    (entry) => [entry, entry.querySelector("bdi").textContent.toLowerCase()]);
  box.hidden = false;
  box.addEventListener("input", () => {
    const wanted = box.value.toLowerCase().split(/\s+/).filter(Boolean);
    let found = 0;
    for (const [entry, name] of entries) {
      entry.hidden = !wanted.every((word) => name.includes(word));
      found += !entry.hidden;
    }
    section.classList.toggle("searching", wanted.length > 0);
    if (rest) rest.open = wanted.length > 0;
    status.textContent = wanted.length ? `${found} of the ${entries.length} listed` : "";
  });
}
