"""Make the pictures of the README and the docs: `python scripts/pictures.py`.

The screenshot of the explorer needs Playwright, and Chromium on PATH.
"""

import shutil
from pathlib import Path

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim, viz

IMAGES = Path(__file__).parent.parent / "docs" / "images"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(3, 4, bias=False), nn.Linear(4, 2, bias=False)

    def forward(self, x):
        z = self.fc1(x)
        h = z.relu()
        d = F.dropout(h, 0.5)
        logits = self.fc2(d)
        return logits  # noqa: RET504, the picture shows this name


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(100, 32)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), 12)
        self.head = nn.Linear(32, 100)

    def forward(self, tokens):
        x = self.embed(tokens)
        return self.head(self.encoder(x)[:, -1])


def small_loss():
    tl.manual_seed(3)
    model, x, y = Net(), tl.randn(2, 3) * 2, tl.tensor([1, 0])
    return lambda: F.cross_entropy(model(x), y)


def hero():
    return viz.draw(small_loss())


def neuron():
    w, b, x = tl.tensor(2.0, requires_grad=True), tl.tensor(0.5, requires_grad=True), tl.tensor(-1.0)
    z = w * x + b
    y = z.tanh()
    y.backward()
    return viz.draw(y)


def transformer():
    model, tokens, targets = LanguageModel(), tl.randint(100, (8, 16)), tl.randint(100, (8,))
    return viz.draw(lambda: F.cross_entropy(model(tokens), targets))


def lstm():
    model, x = nn.LSTM(8, 16), tl.randn(100, 4, 8)
    return viz.draw(lambda: model(x)[0][-1].sum())


def network():
    hidden = [nn.Linear(5, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 8), nn.ReLU(), nn.Dropout()]
    return viz.draw_network(nn.Sequential(nn.Dropout(0.2), *hidden, nn.Linear(8, 3)), tl.randn(5))


def fault():
    x = tl.tensor([1.0, 2.0, 3.0], requires_grad=True)

    def loss():
        scores = x.masked_fill(tl.tensor([False, False, True]), -tl.inf)
        p = scores.softmax(0)
        return (p - 0.5).log().sum()

    return viz.draw(loss)


def compiled():
    model = nn.Sequential(nn.Linear(20, 10, bias=False), nn.Tanh())
    opt = optim.SGD(model.parameters(), lr=0.1)

    @tl.compile
    def step(x, y):
        opt.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        opt.step()
        return loss

    for _ in range(4):
        step(tl.randn(32, 20), tl.randn(32, 10))
    return viz.draw(step)


def screenshot_of_steps(path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 620}, offline=True)
        page.set_content(viz.steps(small_loss()).html())
        for _ in range(10):
            page.keyboard.press("ArrowRight")
        page.screenshot(path=path)


if __name__ == "__main__":
    IMAGES.mkdir(parents=True, exist_ok=True)
    for make in (hero, neuron, transformer, lstm, network, fault, compiled):
        tl.manual_seed(0)
        print(make().save(IMAGES / f"{make.__name__}.{'png' if make is hero else 'svg'}"))
    screenshot_of_steps(IMAGES / "steps.png")
