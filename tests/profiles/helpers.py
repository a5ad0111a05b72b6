import numpy as np
import pandas as pd

TOPICS = ("football", "baking", "astronomy")


def customers(n_rows=300, seed=0):
    """Three groups by row number modulo 3, which differ in their plan, tenure and churn."""
    random, group = np.random.default_rng(seed), np.arange(n_rows) % 3
    return pd.DataFrame(
        {
            "customer_id": [f"C{number:04}" for number in range(n_rows)],
            "plan": np.array(["monthly", "yearly", "free"])[group],
            "tenure": (np.array([5, 50, 25])[group] + random.normal(size=n_rows)).round(2),
            "charges": (np.array([70, 90, 20])[group] + random.normal(size=n_rows)).round(2),
            "paperless": random.random(n_rows) < 0.5,
            "churn": np.where(random.random(n_rows) < np.array([0.5, 0.05, 0.2])[group], "Yes", "No"),
        }
    )


def documents(n_rows=90):
    """Texts on three topics by row number modulo 3, with embeddings."""
    random, topic = np.random.default_rng(0), np.arange(n_rows) % 3
    vectors = random.normal(size=(3, 48))[topic] + 0.2 * random.normal(size=(n_rows, 48))
    texts = [f"Note {row} is all about {TOPICS[own]},\nand " + "goes on " * 20 for row, own in enumerate(topic)]
    columns = {"doc_id": 1000 + np.arange(n_rows), "source": "web", "text": texts}
    return pd.DataFrame(columns | {"embedding": list(vectors.astype(np.float32))})
