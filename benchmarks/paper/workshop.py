"""The models of one run. Each is trained when it is first asked for, and kept in the run's folder."""

import contextlib
import json
import tempfile
from pathlib import Path

import torch

import language_models
import pplm
from blackbox_mcts.cli import train_command
from blackbox_mcts.cli.config import parse_flags
from corpus import halves


class Workshop:
    def __init__(self, data, name, size, folder):
        self.name, self.size, self.folder = name, size, folder
        self.own, self.oracles = halves(data, name)
        self.labels = sorted({each.label for each in self.own.train})
        folder.mkdir(parents=True, exist_ok=True)

    def generator(self):
        return self._tuned("generator", self._base, self.own.train[: self.size.generator_rows])

    def oracle_language_model(self):
        return self._tuned("oracle-language-model", self._base, self.oracles.train[: self.size.oracle_language_rows])

    def conditional(self):
        return self._tuned("conditional", self.generator, self.own.train, coded=True)

    def class_loss(self):
        texts = self.own.train[: self.size.class_loss_rows]
        return self._tuned("class-loss", self.conditional, texts, coded=True, against=self.labels)

    def pplm_head(self):
        file = self.folder / "pplm-head.pt"
        if not file.exists():
            texts = self.own.train[: self.size.generator_rows]
            torch.save(pplm.train_head(self.generator(), texts, self.labels, self.size), f"{file}.part")
            Path(f"{file}.part").replace(file)
        return torch.load(file)

    def guide(self):
        return self._classifier("guide", self.own.train)

    def oracle_classifier(self):
        return self._classifier("oracle-classifier", self.oracles.train)

    def _base(self):
        if not self.size.cut_vocabulary:
            return self.size.generator
        texts = [each.text[: 6 * self.size.training_tokens] for each in self.own.train + self.oracles.train]
        return self._kept(
            "base", lambda: language_models.cut_vocabulary(*language_models.load_causal(self.size.generator), texts)
        )

    def _tuned(self, name, start, texts, **how):
        return self._kept(
            name, lambda: language_models.tune(*language_models.load_causal(start()), texts, self.size, **how)
        )

    def _kept(self, name, make):
        if not (self.folder / name).exists():
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:  # A kill leaves no half model.
                for part in make():
                    part.save_pretrained(Path(scratch, name))
                Path(scratch, name).replace(self.folder / name)
        return str(self.folder / name)

    def _classifier(self, name, texts):
        size, out, file = self.size, self.folder / name, self.folder / f"{name}-texts.jsonl"
        if not out.exists():
            rows = ({"text": each.text, "label": each.label} for each in texts[: size.classifier_rows])
            file.write_text("".join(json.dumps(row) + "\n" for row in rows))
            recipe = [f"--model={size.classifier}", f"--epochs={size.classifier_epochs}"]
            recipe += [f"--learning-rate={size.classifier_rate}", f"--max-tokens={size.training_tokens}"]
            with (self.folder / f"{name}-accuracy.json").open("w") as report, contextlib.redirect_stdout(report):
                train_command.run(parse_flags(["train", str(file), f"--out={out}", "--json", *recipe]))
        return str(out)
