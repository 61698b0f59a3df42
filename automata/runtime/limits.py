"""Size limits, set above realistic use. Input that exceeds one raises `LimitError`."""

#: Steps in one data set.
MAX_STEPS = 200_000_000
#: Entries in one table of one model: its nodes times their edges.
MAX_TABLE_ENTRIES = 250_000_000
#: Distinct actions, and distinct observations, in data that a model is learned from.
MAX_LEARNED_SYMBOLS = 65_000
#: The default limit on the nodes that a conversion or a comparison may build.
MAX_CONVERTED_SIZE = 1_000_000
#: Transitions in the NFA of one regular expression, after its repetitions are expanded.
MAX_REGEX_TRANSITIONS = 10_000_000
#: Transitions times word length when words are counted; a long integer counts as several.
MAX_COUNTING_WORK = 250_000_000
#: Pairs of a model state and a monitor state that one property check may visit.
MAX_PRODUCT_STATES = 50_000_000
#: Dimensions of a linear machine, or tests of a PSR.
MAX_DIMENSIONS = 4_096
#: States of a model that an agent learns and tracks a belief over.
MAX_BELIEF_STATES = 1_000
#: Combinations of bins into which `evolve` quantizes real observations.
MAX_QUANTIZER_CELLS = 20_000
#: States of an evolved controller, units of an evolved network, and tilings of an agent.
MAX_POLICY_SIZE = 256
#: Bytes that the POMDP solver may allocate, after which it stops.
MAX_SOLVER_BYTES = 2**31
#: States of a hidden Markov model that is fitted.
MAX_HIDDEN_STATES = 4_096
#: Steps in the context of a Markov chain.
MAX_MARKOV_ORDER = 64
#: Weights of a stochastic PSR, or of the tables that it is learned from.
MAX_PSR_WEIGHTS = 20_000_000
#: The magnitude of one reward or planned return. Larger values could overflow.
MAX_REWARD = 1e100
#: N-best or sampled paths for each sequence, in one call of a trellis.
MAX_PATHS = 100_000
#: A count with Poisson emissions. Its log probability has a rounding error of about 1e-14 times it.
MAX_POISSON_COUNT = 10**10
#: Bytes in one file of data, after decompression.
MAX_DATA_BYTES = 2**32
#: Bytes in one raw log, after decompression. Its text is streamed.
MAX_LOG_BYTES = 2**36
#: Bytes in one model file, after decompression.
MAX_MODEL_BYTES = 2**29
#: The compression ratio of a file that expands to more than 64 MiB.
MAX_EXPANSION = 500
#: Characters in one line of a file of data.
MAX_LINE_LENGTH = 2**26
#: Distinct actions, or distinct observations, in one file.
MAX_FILE_SYMBOLS = 1_000_000
#: States or other nodes in one model file.
MAX_FILE_STATES = 10_000_000
#: Entries in one table of a ``.pomdp`` file, regardless of the file's length.
MAX_IMPLICIT_POMDP_ENTRIES = 2**24
#: Entries in one table of a longer ``.pomdp`` file, for each of its tokens.
MAX_POMDP_ENTRIES_PER_TOKEN = 5_000
#: The nesting depth of lists, objects, elements or subgraphs in one file.
MAX_NESTING = 100
#: Weights in a network that is trained or compiled, and values in a tensor of an ONNX graph.
MAX_NETWORK_WEIGHTS = 50_000_000
#: Distinct prefixes of the data, times hidden units, when a network is trained.
MAX_TRAINED_VALUES = 500_000_000
#: Symbols of a language model from which a probabilistic automaton is extracted.
MAX_QUERIED_SYMBOLS = 2_000
#: Distinct labels that a tagger learns, and hidden states or units of one.
MAX_LABELS = 5_000
#: Arcs, and nodes, in one weighted graph.
MAX_GRAPH_ARCS = 50_000_000
#: Feature templates of one tagger, after their ranges are expanded.
MAX_TEMPLATES = 100_000
#: Bytes in a DTW distance matrix, or in the cost matrix of one warping path.
MAX_WARPING_BYTES = 2**32
#: Distinct words, prefixes included, in the query cache of one active-learning run.
MAX_CACHED_WORDS = 50_000_000
#: Distinct prefixes of runs, and states, when learning a nondeterministic or stochastic system.
MAX_SAMPLED_WORDS = 10_000_000
MAX_SAMPLED_STATES = 1_000
#: Distinct outputs of one action in one state of such a system.
MAX_RANDOM_OUTPUTS = 500
#: Instances of a system that run in parallel.
MAX_INSTANCES = 1_024
#: Actions in one homing sequence.
MAX_HOMING_LENGTH = 5_000
#: Bytes in one line that a program under test prints.
MAX_REPLY_BYTES = 2**20
#: Distinct tokens that a stream of sensor readings is quantized into.
MAX_TOKENS = 1_000
#: Frequent patterns in one call of `mine_patterns`, and the sum of their lengths.
MAX_PATTERNS = 2_000_000
MAX_PATTERN_EVENTS = 50_000_000
#: Distinct events between which temporal invariants are mined.
MAX_INVARIANT_EVENTS = 2_000
#: Variables of one learned STRIPS operator, and ground actions of one planning problem.
MAX_OPERATOR_VARIABLES = 32
MAX_GROUND_ACTIONS = 1_000_000
#: Seconds that Graphviz may spend on the layout of one diagram.
MAX_LAYOUT_SECONDS = 30
