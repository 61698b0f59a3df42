# A splitting tree: partition refinement (Moore, 1956) with a separating word for each split.
#
# The word of the lowest block that contains two states is a shortest word that separates them. The
# words above a state's leaf are its identification set, and all words form a characterizing set.

from libc.stdint cimport int32_t
from libc.string cimport memcpy

from common.memory cimport NONE, Arena, allocate_ints, free_arena
from common.work_counter cimport WorkCounter, add_work


cdef struct SplittingTree:
    Arena arena
    int32_t count
    # Per block, parents first. Its word is its action followed by the word of block
    # `suffix_blocks`, unless that is NONE. The action is NONE in a leaf, and in a root split by
    # state labels.
    int32_t* parents
    int32_t* actions
    int32_t* suffix_blocks
    # Per block: its states are members[starts:ends].
    int32_t* starts
    int32_t* ends
    int32_t* members
    # Per state: its leaf block.
    int32_t* leaves


cdef inline int32_t add_block(
    SplittingTree* tree, int32_t parent, int32_t start, int32_t end
) noexcept nogil:
    cdef int32_t i, block = tree.count
    tree.parents[block], tree.actions[block], tree.suffix_blocks[block] = parent, NONE, NONE
    tree.starts[block], tree.ends[block] = start, end
    for i in range(start, end):
        tree.leaves[tree.members[i]] = block
    tree.count += 1
    return block


cdef inline bint split_block(
    SplittingTree* tree, int32_t block, const int32_t* keys
) noexcept nogil:
    # Splits the leaf `block` by the key of each state. Returns False if all keys are equal.
    cdef int32_t i, end, start = tree.starts[block]
    while start < tree.ends[block]:
        end = start + 1
        for i in range(end, tree.ends[block]):
            if keys[tree.members[i]] == keys[tree.members[start]]:
                tree.members[i], tree.members[end] = tree.members[end], tree.members[i]
                end += 1
        if end - start == tree.ends[block] - tree.starts[block]:
            return False
        add_block(tree, block, start, end)
        start = end
    return True


cdef inline int32_t find_common_ancestor(
    SplittingTree* tree, int32_t left, int32_t right
) noexcept nogil:
    while left != right:
        if left < right:
            left, right = right, left
        left = tree.parents[left]
    return left


cdef inline bint split_by_targets(
    SplittingTree* tree, int32_t block, const int32_t[:, ::1] targets, int32_t action,
    const int32_t* old_leaves, int32_t* keys,
) noexcept nogil:
    cdef int32_t i, ancestor, state = tree.members[tree.starts[block]]
    cdef int32_t first_leaf = old_leaves[targets[state, action]], common_ancestor = first_leaf
    for i in range(tree.starts[block], tree.ends[block]):
        common_ancestor = find_common_ancestor(
            tree, common_ancestor, old_leaves[targets[tree.members[i], action]]
        )
    if common_ancestor == first_leaf:
        return False
    for i in range(tree.starts[block], tree.ends[block]):
        ancestor = old_leaves[targets[tree.members[i], action]]
        while tree.parents[ancestor] != common_ancestor:
            ancestor = tree.parents[ancestor]
        keys[tree.members[i]] = ancestor
    tree.actions[block], tree.suffix_blocks[block] = action, common_ancestor
    return split_block(tree, block, keys)


cdef inline int build_splitting_tree(
    SplittingTree* tree, const int32_t[:, ::1] targets, const int32_t[:, ::1] outputs,
    const int32_t* labels, WorkCounter* work_counter,
) except -1 nogil:
    # `tree` must be zero-initialized. `labels` is NULL unless outputs belong to states.
    cdef int32_t i, action, block = 0, previous_count = 0, n_states = targets.shape[0]
    cdef int32_t* keys = allocate_ints(&tree.arena, n_states)
    cdef int32_t* old_leaves = allocate_ints(&tree.arena, n_states)
    tree.parents = allocate_ints(&tree.arena, 2 * n_states)
    tree.actions = allocate_ints(&tree.arena, 2 * n_states)
    tree.suffix_blocks = allocate_ints(&tree.arena, 2 * n_states)
    tree.starts = allocate_ints(&tree.arena, 2 * n_states)
    tree.ends = allocate_ints(&tree.arena, 2 * n_states)
    tree.members = allocate_ints(&tree.arena, n_states)
    tree.leaves = allocate_ints(&tree.arena, n_states)
    for i in range(n_states):
        tree.members[i] = i
    add_block(tree, NONE, 0, n_states)
    if labels != NULL:
        block = split_block(tree, 0, labels)
    while block < tree.count:
        for action in range(targets.shape[1]):
            for i in range(tree.starts[block], tree.ends[block]):
                keys[tree.members[i]] = outputs[tree.members[i], action]
            if split_block(tree, block, keys):
                tree.actions[block] = action
                break
        add_work(work_counter, targets.shape[1] * (tree.ends[block] - tree.starts[block]))
        block += 1
    # Each pass uses only the splits of earlier passes, so its words are one action longer.
    while tree.count > previous_count:
        previous_count = tree.count
        memcpy(old_leaves, tree.leaves, n_states * sizeof(int32_t))
        block = 0
        while block < tree.count:
            i = tree.starts[block]
            if tree.ends[block] - i > 1 and tree.leaves[tree.members[i]] == block:
                for action in range(targets.shape[1]):
                    if split_by_targets(tree, block, targets, action, old_leaves, keys):
                        break
                add_work(work_counter, targets.shape[1] * (tree.ends[block] - tree.starts[block]))
            block += 1
    return 0


cdef inline void free_splitting_tree(SplittingTree* tree) noexcept nogil:
    free_arena(&tree.arena)
