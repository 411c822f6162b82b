"""Language and vision-language models as bases."""
