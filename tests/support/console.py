"""A console for workflows under test, which keeps what it is told in lists."""

from contextlib import nullcontext

from llamalift.errors import Cancelled
from llamalift.values.progress import ignore


class ListConsole:
    def __init__(self, agrees=True):
        self.agrees = agrees
        self.questions, self.notes, self.statuses = [], [], []

    def confirm(self, question):
        self.questions.append(question)
        if not self.agrees:
            raise Cancelled("Cancelled.")

    def note(self, text):
        self.notes.append(text)

    def advise(self, text):
        self.notes.append(text)

    def status(self, line):
        self.statuses.append(line)

    def report(self, step):
        return ignore

    def working(self):
        return nullcontext()
