"""How much a request may ask for. docs/serve.md and the OpenAPI document state these."""

BODY_BYTES = 20_000_000
BODY_SECONDS = 60
#: A JPEG is decoded at a fraction of its size, and other formats whole.
JPEG_PIXELS = 64_000_000
PIXELS = 25_000_000
TEXT_CHARACTERS = 2000
CONDITIONS = 32
QUERIES = 100
TOP = 1000
#: For all of a request's queries together, and for items that are listed.
HITS = 10_000
#: Hits or items that come with their thumbnails.
PREVIEWS = 200
EXPLANATIONS = 1000

#: Requests that are at work or waiting.
REQUESTS = 64
#: Those among them whose body is over ``SMALL_BODY_BYTES``, or of unknown length.
UPLOADS = 8
SMALL_BODY_BYTES = 1_000_000
