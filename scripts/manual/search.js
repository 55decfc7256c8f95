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
    if (kind === "title") return score + 10; // a heading, before pages that only hold the word
    if (kind !== "object") return score;
    const ending = "." + Scorer.name, name = "." + title;
    const shortness = 1 / title.length; // `tl.relu` before `F.relu`
    if (name.endsWith(ending)) return 200 + shortness;
    if (name.toLowerCase().endsWith(ending.toLowerCase())) return 100 + shortness;
    return score + shortness;
  },
};

// A name may be typed as programs write it: `tl.optim.Adam`, `torch.optim.Adam`, `F.dropout()`.
const searchFor = Search.query;
Search.query = (typed) => {
  const name = typed.trim().replace(/\(\)$/, "");
  Scorer.name = name.replace(/^(tl|torch)\./, "tinygrad_lite.").replace(/^F\./, "nn.functional.");
  searchFor(Scorer.name);
};
