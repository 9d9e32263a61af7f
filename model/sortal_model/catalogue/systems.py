"""The catalogue. `docs/catalogue.md` says where each recipe departs from its paper."""

from msgspec import Struct
from msgspec.structs import asdict, replace

from sortal_model.catalogue import parts as p
from sortal_model.catalogue.parts import part
from sortal_model.recipes.plans import Recipe
from sortal_model.recipes.schedules import Schedule, TransformerPlan


class Published(Struct, frozen=True):
    """Test accuracy in percent: an inductive figure or an independent re-run, where there is one."""

    mr: float | None = None
    r8: float | None = None
    note: str = ""
    like: str | None = None  # where none is published, the recipe of its kind that it should come near


CATALOGUE: list[Recipe] = []
PUBLISHED: dict[str, Published] = {}


def _declare(name: str, summary: str, assembly: p.Assembly, published: Published) -> None:
    CATALOGUE.append(Recipe(name, summary, assembly=assembly))
    PUBLISHED[name] = published


_OVER_VECTORS = Schedule(
    learning_rate=1e-3,
    weight_decay=1e-5,
    batch_size=32,
    most_epochs=30,
    most_words=10_000_000,
    patience=3,
    dropout=0.3,
    word_dropout=0.15,
    table_dropout=0.3,
    label_smoothing=0.05,
    average_weights=True,
)
_WHOLE_GRAPH = Schedule(
    learning_rate=0.01,
    table_rate=0.03,
    weight_decay=0,
    batch_size=0,
    whole_steps=5,
    most_epochs=100,
    patience=6,
    dropout=0.3,
    word_dropout=0.3,
    average_weights=True,
)
# With smoothed labels a sum must come out as large for a short text as for a long one, and it cannot.
_UNDER_A_SUM = replace(_OVER_VECTORS, label_smoothing=0)
_SLOWER = replace(_OVER_VECTORS, learning_rate=5e-4, patience=5)
_LINEAR_GRAPH = replace(_WHOLE_GRAPH, table_rate=0.5, whole_steps=20, most_epochs=50, patience=5)
_FINE_TUNING = Schedule(
    learning_rate=1e-3,
    weight_decay=0,
    batch_size=32,
    most_epochs=3,
    most_words=2_500_000,
    patience=3,
    dropout=0.1,
    fading=True,
)
_TWO_GCN = (part("Convolve"), part("Convolve", width="labels"))
_RERUN, _INDUCTIVE, _TRANSDUCTIVE = "re-run", "inductive", "transductive"
_LIKE_TEXTING, _LIKE_TEXTGCN = Published(like="texting"), Published(like="textgcn")

# Sequences.

_declare(
    "cnn",
    "Convolutions over three, four and five words, and max pooling",
    p.Assembly(
        p.Tokens(),
        part("Vectors", width=64),
        (part("Filters", spans=[3, 4, 5], width=100),),
        part("Pool", ways=["max"]),
        replace(_OVER_VECTORS, dropout=0.5),
    ),
    Published(77.75, 95.71),
)
_declare(
    "lstm",
    "An LSTM's last state",
    p.Assembly(p.Tokens(), part("Vectors", width=64), (part("Lstm", width=96),), part("Ends"), _OVER_VECTORS),
    Published(77.33, 96.09),
)
_declare(
    "bilstm",
    "The last states of an LSTM that reads both ways",
    p.Assembly(
        p.Tokens(),
        part("Vectors", width=64),
        (part("Lstm", width=128, both_ways=True),),
        part("Ends", both_ways=True),
        _OVER_VECTORS,
    ),
    Published(77.68, 96.31),
)
_declare(
    "fasttext",
    "fastText: the mean of learnt vectors for words and word pairs",
    p.Assembly(
        p.Ngrams(),
        part("Table", width=10),
        (),
        part("Pool", ways=["mean"]),
        replace(
            _OVER_VECTORS,
            learning_rate=0.01,
            weight_decay=0,
            batch_size=128,
            dropout=0,
            word_dropout=0.5,
            label_smoothing=0,
        ),
    ),
    Published(75.14, 96.18),
)
_declare(
    "bert",
    "A pretrained transformer, fine-tuned under a linear head on [CLS]",
    p.Assembly(
        p.Whole(),
        part("Pretrained", transformer=asdict(TransformerPlan())),
        (),
        part("Pool", ways=["sum"]),
        _FINE_TUNING,
    ),
    Published(86.86, 98.19, _RERUN),
)

# A graph for each text.

_declare(
    "text-level-gnn",
    "Text-Level-GNN: max pooling over a window, with a learnt weight for each word pair",
    p.Assembly(
        p.Window(4, most_pairs=500_000),
        part("Vectors", width=64),
        (part("MaxBlend", steps=2),),
        part("Pool", ways=["sum"]),
        _UNDER_A_SUM,
    ),
    Published(75.21, 96.43, _RERUN),
)
_declare(
    "texting",
    "TextING: gated messages over a window, then gated mean and max pooling",
    p.Assembly(
        p.Window(3),
        part("Vectors", width=96),
        (part("Gated", steps=2),),
        part("Pool", ways=["mean", "max"], gated=True),
        _OVER_VECTORS,
    ),
    Published(79.75, 97.45, _RERUN),
)
_declare(
    "mpad",
    "MPAD: gated messages between neighbours and a master node, read by attention at each step",
    p.Assembly(
        p.Window(2, directed=True, master=True),
        part("Vectors", width=64),
        (part("Gated", weights="mean"),) * 2,
        part("Attend", with_master=True),
        _OVER_VECTORS,
    ),
    Published(None, 97.44),
)
_declare(
    "dadgnn",
    "DADGNN: attention over a window, diffused over several hops",
    p.Assembly(
        p.Window(4),
        part("Vectors", width=64),
        (part("Diffuse", hops=4, heads=2),) * 2,
        part("Attend"),
        _OVER_VECTORS,
    ),
    Published(78.21, 96.14, _RERUN),
)
_declare(
    "textssl",
    "TextSSL: a window within each sentence, and learnt edges between sentences",
    p.Assembly(
        p.Window(3, by_sentence=True),
        part("Vectors", width=64),
        (part("LearntEdges"),) * 2,
        part("Pool", ways=["sum"]),
        _UNDER_A_SUM,
    ),
    Published(75.74, 97.31, _RERUN),
)
_declare(
    "hypergat",
    "HyperGAT: attention between words and the hyperedges of sentences and topics",
    p.Assembly(
        p.Groups(),
        part("Vectors", width=64),
        (part("HyperAttention", width=64),) * 2,
        part("Pool", ways=["mean"]),
        _SLOWER,
    ),
    Published(77.08, 97.03, _INDUCTIVE),
)
_declare(
    "syntax-capsule",
    "Syntax-AT-Capsule: a GCN over the dependency trees, self-attention and capsule routing",
    p.Assembly(
        p.Tokens(arcs=True),
        part("Vectors", width=64),
        (part("Convolve", width=64), part("SelfAttention", heads=4)),
        part("Capsules", width=16),
        _OVER_VECTORS,
    ),
    Published(75.30, 96.80),
)
_declare(
    "graph-cnn",
    "Graph-CNN: Chebyshev filters over one graph of similar words",
    p.Assembly(
        p.SimilarWords(),
        part("Counts"),
        (),
        part("Spectral", terms=5, filters=8),
        replace(_OVER_VECTORS, learning_rate=2e-3, batch_size=64),
    ),
    Published(77.72, 96.99),
)
_declare(
    "mlgnn",
    "MLGNN: max pooling over a small window, attention over a wider one, then self-attention among all words",
    p.Assembly(
        p.Window(2, wider=6),
        part("Vectors", width=64),
        (
            part("Dense", width=64),
            part("MaxNeighbour"),
            part("GraphAttention", heads=2),
            part("SelfAttention", heads=4),
        ),
        part("Pool", ways=["mean"]),
        _OVER_VECTORS,
    ),
    _LIKE_TEXTING,
)
_declare(
    "dagnn",
    "DAGNN: hops over content words joined by PMI, pooled into clusters, against a critic of domains",
    p.Assembly(
        p.Related(("pmi",), content_words=True),
        part("Vectors", width=96),
        (part("Dense", width=96), part("Restart", count=2, share=0.8)),
        part("Clusters", count=4),
        _OVER_VECTORS,
        adversary=0.1,
    ),
    _LIKE_TEXTING,
)
_declare(
    "regnn",
    "ReGNN: gated additive attention over adjacent words, PMI edges and a master node",
    p.Assembly(
        p.Related(("pmi",), adjacent=True),
        part("Vectors", width=64),
        (part("GatedAttention", steps=2),),
        part("Pool", ways=["mean", "max"], gated=True),
        _OVER_VECTORS,
    ),
    _LIKE_TEXTING,
)
_declare(
    "gfn",
    "GFN: a convolution over each of four graphs of the vocabulary, cut down to the text, and then fused",
    p.Assembly(
        p.Related(("counts", "pmi", "similarity", "distance")),
        part("Vectors", width=64),
        (part("Restart", count=1, share=0.6), part("Dense", width=192)),
        part("Pool", ways=["mean"]),
        _SLOWER,
    ),
    _LIKE_TEXTING,
)
_declare(
    "igcn",
    "IGCN: a two-way LSTM over words and tags, then a GCN over arcs weighted by similarity",
    p.Assembly(
        p.Tokens(arcs=True),
        part("TaggedVectors", width=64, tag_width=8),
        (part("Lstm", width=96, both_ways=True), part("CosineAttention", width=96)),
        part("Attend"),
        _OVER_VECTORS,
    ),
    _LIKE_TEXTING,
)
_declare(
    "gtnt",
    "GTNT: attention over a Havel-Hakimi graph, in which a word's degree follows its TF-IDF",
    p.Assembly(
        p.Ranked(most_edges=6),
        part("Vectors", width=64),
        (part("Dense", width=96), part("GraphAttention", heads=2, weighted=True)),
        part("Pool", ways=["mean"]),
        _OVER_VECTORS,
    ),
    _LIKE_TEXTING,
)

# One graph of the corpus.

_declare(
    "textgcn",
    "TextGCN: two GCN layers over one graph of documents and words",
    p.Assembly(
        p.TextGraph(documents="identity"), part("Table", width=200), _TWO_GCN, part("Own"), _WHOLE_GRAPH
    ),
    Published(74.60, 94.00, _INDUCTIVE),
)
_declare(
    "induct-gcn",
    "InducT-GCN: the same graph, with TF-IDF as each document's input",
    p.Assembly(p.TextGraph(), part("Table", width=200), _TWO_GCN, part("Own"), _WHOLE_GRAPH),
    Published(75.21, 96.64, _RERUN),
)
_declare(
    "hetegcn",
    "HeteGCN: a GCN layer among words, then one from words to documents",
    p.Assembly(
        p.TextGraph(documents="zero", one_way=True),
        part("Table", width=200),
        _TWO_GCN,
        part("Own"),
        _WHOLE_GRAPH,
    ),
    Published(75.62, 97.17, _INDUCTIVE),
)
_declare(
    "sgc",
    "SGC: two hops over the text graph, with no layer between",
    p.Assembly(
        p.TextGraph(), part("Table", width="labels"), (part("Hops", count=2),), part("Own"), _LINEAR_GRAPH
    ),
    Published(75.9, 97.2, _TRANSDUCTIVE),
)
_declare(
    "s2gc",
    "S²GC: the mean of those hops, and a share of the input",
    p.Assembly(
        p.TextGraph(),
        part("Table", width="labels"),
        (part("Hops", count=2, mean=True, restart=0.05),),
        part("Own"),
        replace(_LINEAR_GRAPH, weight_decay=3e-6, loosening=0.85),
    ),
    Published(76.7, 97.4, _TRANSDUCTIVE),
)
_declare(
    "tensorgcn",
    "TensorGCN: text graphs of PMI, dependencies and similarity, with messages between them",
    p.Assembly(
        p.TextGraph(("pmi", "dependency", "similarity")),
        part("Table", width=64),
        (part("Convolve"), part("Exchange"), part("Convolve", width="labels")),
        part("Own"),
        _WHOLE_GRAPH,
    ),
    Published(76.48, 96.07, _RERUN),
)
_declare(
    "stgcn",
    "STGCN: two GCN layers over a text graph that has topics too",
    p.Assembly(
        p.TextGraph(documents="identity", topics=20),
        part("Table", width=200),
        _TWO_GCN,
        part("Own"),
        _WHOLE_GRAPH,
    ),
    Published(78.2, 97.2, _TRANSDUCTIVE),
)
_declare(
    "tg-transformer",
    "TG-Transformer: self-attention over a document's nearest nodes in the text graph",
    p.Assembly(
        p.Sampled(neighbours=23),
        part("MarkedVectors", width=32),
        (part("SelfAttention", heads=4, typed=True, graph_residual=True),) * 2,
        part("Pool", ways=["mean"]),
        _OVER_VECTORS,
    ),
    Published(None, 95.08, _RERUN),
)
_declare(
    "bertgcn",
    "BertGCN: a transformer and two GCN layers over the text graph, trained together",
    p.Assembly(
        p.TextGraph(),
        part("Pretrained", transformer=asdict(TransformerPlan())),
        (part("Convolve", width=200), part("Convolve", width="labels")),
        part("Own", graph_share=0.7),
        # Both heads are scaled down, and at the usual rate they end before they have learnt the rare labels.
        replace(_FINE_TUNING, learning_rate=5e-3),
    ),
    Published(86.0, 98.1, _TRANSDUCTIVE),
)
_declare(
    "nmgc",
    "NMGC: the least of two hops over the text graph, then a GCN layer",
    p.Assembly(
        p.TextGraph(documents="identity"),
        part("Table", width=128),
        (part("LeastHop", count=2), part("Convolve", width="labels")),
        part("Own"),
        _WHOLE_GRAPH,
    ),
    _LIKE_TEXTGCN,
)
_declare(
    "me-gcn",
    "ME-GCN: a GCN for each dimension of the corpus's own vectors, with edges between documents too",
    p.Assembly(
        p.TextGraph(("similarity",), nearest=p.Nearest(("tfidf",), count=5), streams=12),
        part("Table", width=16),
        (part("Convolve"), part("Convolve", width="labels", fused=True)),
        part("Own"),
        replace(_WHOLE_GRAPH, weight_decay=3e-6),
    ),
    _LIKE_TEXTGCN,
)
_declare(
    "t-vgae",
    "T-VGAE: a variational auto-encoder of the graphs of words and of documents",
    p.Assembly(
        p.TextGraph(documents="zero", one_way=True, least_texts=2),
        part("Table", width=128),
        (part("AutoEncode", weight=0.1), part("Dense", width="labels")),
        part("Own"),
        replace(_WHOLE_GRAPH, word_dropout=0.6),
    ),
    _LIKE_TEXTGCN,
)
_declare(
    "knn-gcn",
    "knn-GCN: attention over the examples whose mean word vectors are nearest",
    p.Assembly(
        p.TextGraph((), least_texts=2, nearest=p.Nearest(("vectors",), count=4, weight=0.2)),
        part("Table", width=64),
        (part("CosineAttention"), part("CosineAttention"), part("Dense", width="labels")),
        part("Own"),
        replace(_WHOLE_GRAPH, word_dropout=0.6, weight_decay=3e-6),
    ),
    _LIKE_TEXTGCN,
)
_declare(
    "textgtl",
    "TextGTL: three graphs of documents, alike in meaning, syntax and context, fused between two GCN layers",
    p.Assembly(
        p.TextGraph((), least_texts=2, nearest=p.Nearest(("vectors", "arcs", "pmi"), count=5, weight=0.2)),
        part("Table", width=32),
        (part("Convolve"), part("Convolve", width="labels", fused=True)),
        part("Own"),
        _WHOLE_GRAPH,
    ),
    _LIKE_TEXTGCN,
)
_declare(
    "hgat",
    "HGAT: attention over types of node and then over nodes, among documents, topics and entities",
    p.Assembly(
        p.TextGraph(("similarity",), topics=20, likeliest_topics=2, content_words=True),
        part("Table", width=64),
        (part("DualAttention", width=32), part("DualAttention", width="labels")),
        part("Own"),
        replace(_WHOLE_GRAPH, learning_rate=0.002, table_rate=0.06, weight_decay=1e-5, loosening=0.85),
    ),
    _LIKE_TEXTGCN,
)
_declare(
    "dhtg",
    "DHTG: two GCN layers over a text graph with three levels of topics",
    p.Assembly(
        p.TextGraph(documents="identity", topics=32, coarser_topics=(16, 8)),
        part("Table", width=200),
        _TWO_GCN,
        part("Own"),
        _WHOLE_GRAPH,
    ),
    _LIKE_TEXTGCN,
)
_declare(
    "vgcn-bert",
    "VGCN-BERT: a transformer that also reads vectors from a GCN over the vocabulary",
    p.Assembly(
        p.Whole(relation="npmi"),
        part("GraphTokens", count=16, width=128, transformer=asdict(TransformerPlan())),
        (),
        part("Pool", ways=["sum"]),
        _FINE_TUNING,
    ),
    Published(like="bert"),
)
