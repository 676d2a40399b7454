"""The commits that `--find` searches, and which of them to try next."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from feedbench.model.errors import UsageError
from feedbench.system.git import Repository

UNSHALLOW = " This clone is shallow: run git fetch --unshallow."


@dataclass(frozen=True)
class Span:
    """The commits after `base`, up to `head`."""

    repository: Repository
    base: str
    head: str

    @classmethod
    def up_to_head(cls, repository: Repository, name: str, commit: str) -> Self:
        """Start where HEAD left that commit's history, since later changes there are not HEAD's."""
        head, is_shallow = repository.commit("HEAD"), repository.is_shallow
        if not (head and (base := repository.merge_base(commit, head))):
            hint = UNSHALLOW if is_shallow else ""
            raise UsageError(f"--base {name} and HEAD have no commit in common.{hint}")
        if base == head:
            raise UsageError(
                f"--find searches the commits after --base up to HEAD, and there are none after "
                f"{name}. Give an older commit, such as --base HEAD~20."
            )
        if is_shallow and repository.commits(head, [base], "--max-parents=0"):
            raise UsageError(f"some commits between --base {name} and HEAD are missing.{UNSHALLOW}")
        return cls(repository, base, head)

    def suspects(self, bad: str, good: Collection[str]) -> list[str]:
        """Return those that could be the first bad one, oldest first."""
        return self.repository.commits(bad, [self.base, *good], "--topo-order", "--reverse")

    def middle(self, bad: str, good: Collection[str], skipped: Collection[str]) -> str | None:
        """Return the suspect that splits them most evenly, if one is left to try."""
        ranked = self.repository.commits(bad, [self.base, *good], "--bisect-all")
        return next((each for each in ranked if each != bad and each not in skipped), None)
