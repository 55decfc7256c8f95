// Sphinx's own weights, with the entry that has the very name first: `Adam` before `AdamW`, `Dropout` before `dropout`.
var Scorer = {
  objNameMatch: 11,
  objPartialMatch: 6,
  objPrio: { 0: 15, 1: 5, 2: -5 },
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,
  score([, title, , , score, , kind]) {
    if (kind !== "object") return score;
    const ending = "." + Scorer.name, name = "." + title;
    const shortness = 1 / title.length; // `tl.relu` before `F.relu`
    if (name.endsWith(ending)) return 200 + shortness;
    if (name.toLowerCase().endsWith(ending.toLowerCase())) return 100 + shortness;
    return score + shortness;
  },
};

// A name may be typed as programs write it: `tl.optim.Adam`, `torch.optim.Adam`, `F.dropout()`.
document.addEventListener("DOMContentLoaded", () => {
  if (typeof Search === "undefined") return;
  const query = Search.query;
  Search.query = (typed) => {
    Scorer.name = typed.trim().replace(/\(\)$/, "").replace(/^(tl|torch)\./, "tinygrad_lite.").replace(/^F\./, "nn.functional.");
    query(Scorer.name);
  };
});
