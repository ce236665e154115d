"""The shipped prompts. Each is open enough that several tokens are likely, and none invites an empty answer."""

from imagegate.verify.checks.serving.probes.client import Prompt, prompt_for

SHORT: dict[str, list[Prompt]] = {
    "completions": [
        "The lighthouse keeper climbed the stairs, looked out over the water, and",
        'def median(values):\n    """Return the middle one of the values."""\n    ordered =',
        "A train covers 120 km in 90 minutes. To find its speed in km per hour, we first",
        "Bread rises because",
        "Le marché ouvre à sept heures, et les premiers clients viennent pour",
        "Dear Ms. Okafor,\n\nThank you for your letter about the leaking roof. We have",
    ],
    "chat": [
        prompt_for("chat", "Why is the sea salty?"),
        prompt_for("chat", "Answer with one word. What colour is a ripe banana?"),
        prompt_for("chat", "Write a SQL query that counts the orders of each customer."),
        prompt_for("chat", "Rewrite this more politely: Send me the report by noon."),
        [
            {"role": "system", "content": "You are a ship's cook, and you keep your answers short."},
            {"role": "user", "content": "What can I make from rice, two eggs and an onion?"},
        ],
        [
            {"role": "user", "content": "My dog is called Biscuit, and she is afraid of thunder."},
            {"role": "assistant", "content": "Many dogs are. A quiet room can help her."},
            {"role": "user", "content": "Suggest a game that would distract her."},
        ],
    ],
}

# The answers hold characters of several bytes, which a stream may split between its chunks.
STREAMED = {
    "completions": "Grüße aus Köln 🌧, Grüße aus Málaga ☀, Grüße aus Köln 🌧, Grüße aus",
    "chat": "Write a sentence in French about a café in summer.",
}

_PEOPLE = ("Mara", "Idris", "Chen", "Paloma", "Tobias", "Nkechi", "Ravi")
_DEEDS = ("carried", "counted", "sold", "ordered", "inspected")
_GOODS = (
    "pears",
    "lamp oil",
    "copper wire",
    "blankets",
    "salted fish",
    "roof tiles",
    "tea",
    "rope",
    "candles",
)
_PLACES = ("north shed", "ferry", "market hall", "customs house")
# Each needs a line from far back, where a wrong encoding of positions shows most.
_QUESTIONS = ("On day 2,", "To sum up the first three days:", "The goods that Chen handled were", "On day 5,")


def ledger(lines: int, first_day: int = 1) -> str:
    """Returns a harbour's ledger of that many lines, no two of which are alike."""
    return "".join(
        f"On day {day}, {_PEOPLE[day % 7]} {_DEEDS[day % 5]} {day * 37 % 89 + 2} crates of {_GOODS[day % 9]} "
        f"at the {_PLACES[day % 4]}.\n"
        for day in range(first_day, first_day + lines)
    )


def long_prompts(endpoint: str, lines: int) -> list[Prompt]:
    """Returns questions about one ledger. They start alike, so a server with a prefix cache reads it once."""
    ask = "" if endpoint == "completions" else "Complete this sentence. "
    return [
        prompt_for(endpoint, f"{ledger(lines)}\nNotes on the ledger above.\n{ask}{q}") for q in _QUESTIONS
    ]
