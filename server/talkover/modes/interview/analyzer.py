"""The analysis of one interview: rule-based findings, which a capable LLM refines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, override

from talkover.analysis import Analysis, Analyzer
from talkover.analysis.review import ReviewContext
from talkover.chat.items import Message
from talkover.modes.interview.analysis.findings import compute_findings
from talkover.modes.interview.analysis.insights import refine_findings
from talkover.modes.interview.localization import load_locale
from talkover.modes.interview.progress import get_progress
from talkover.modes.interview.script import Script


@dataclass(frozen=True)
class InterviewAnalyzer(Analyzer):
    """Fills in `Analysis.interview` for an interview on `script` in `language_code`."""

    script: Script
    language_code: str
    requires_capable_llm = True

    @override
    def measure(self, messages: Sequence[Message]) -> dict[str, Any]:
        findings = compute_findings(self.script, messages, load_locale(self.language_code))
        return super().measure(messages) | {"interview": findings, "summary": findings.summary}

    @override
    async def review(
        self, messages: Sequence[Message], analysis: Analysis, context: ReviewContext
    ) -> dict[str, Any]:
        progress = get_progress(self.script, messages, load_locale(self.language_code).is_answer)
        findings = await refine_findings(
            dict(analysis)["interview"],
            progress.exchanges,
            context.decide,
            context.on_progress,
            context.language_name,
        )
        return {"interview": findings}
