"""The ops of TensorFlow 1.15 to 2.22 that a file may choose to run. Needs no TensorFlow.

These are allow-lists, because the registry is no guide: ReadFile, ImmutableConst and DecodeProtoV2 read files, and
none of them is marked as stateful. The sets are disjoint.
"""

from __future__ import annotations

from k2sm.stack.pure_op_names import NAMES


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


# The result depends on the inputs and attributes alone, and there is no other effect. That includes the stateless
# random ops, whose seed is an input.
PURE = _ops(NAMES)

PLACEHOLDERS = _ops("Placeholder PlaceholderV2 PlaceholderWithDefault")

# They can fail a run, and do nothing else.
CHECKS = _ops("Assert CheckNumerics CheckNumericsV2")

# Branches, loops, calls, and the storage that lasts for one run. A call is as harmless as the function that it names.
CONTROL_FLOW = _ops(
    """
    Switch Merge Enter Exit NextIteration LoopCond RefSwitch RefMerge RefEnter RefExit RefNextIteration
    If StatelessIf Case StatelessCase While StatelessWhile For PartitionedCall StatefulPartitionedCall DeviceIndex
    TensorArrayV3 TensorArrayCloseV3 TensorArrayConcatV3 TensorArrayGatherV3 TensorArrayReadV3 TensorArrayScatterV3
    TensorArraySizeV3 TensorArraySplitV3 TensorArrayWriteV3 TensorArrayGradV3 TensorArrayGradWithShape
    StackV2 StackCloseV2 StackPopV2 StackPushV2
    """
)

VARIABLES = _ops(
    """
    Variable VariableV2 IsVariableInitialized Assign AssignAdd AssignSub RefIdentity GuaranteeConst
    VarHandleOp VarIsInitializedOp VariableShape ReadVariableOp DisableCopyOnRead ResourceGather ResourceGatherNd
    AssignVariableOp AssignAddVariableOp AssignSubVariableOp
    """
)

# Tables in memory. Filling one from a file is not among them.
TABLES = _ops(
    """
    HashTable HashTableV2 MutableHashTable MutableHashTableV2 MutableHashTableOfTensors MutableHashTableOfTensorsV2
    MutableDenseHashTable MutableDenseHashTableV2 AnonymousHashTable AnonymousMutableHashTable
    AnonymousMutableHashTableOfTensors AnonymousMutableDenseHashTable InitializeTable InitializeTableV2
    LookupTableFind LookupTableFindV2 LookupTableImport LookupTableImportV2 LookupTableExport LookupTableExportV2
    LookupTableInsert LookupTableInsertV2 LookupTableSize LookupTableSizeV2 LookupTableRemoveV2
    """
)

# Their only state is a generator's. cuDNN's recurrent ops have one for dropout.
RANDOM = _ops(
    """
    RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal ParameterizedTruncatedNormal Multinomial
    RandomShuffle RandomGamma RandomPoisson RandomPoissonV2 SampleDistortedBoundingBox SampleDistortedBoundingBoxV2
    StatefulStandardNormalV2 StatefulTruncatedNormal StatefulUniform StatefulUniformInt StatefulUniformFullInt
    StatefulRandomBinomial RngSkip RngReadAndSkip StatelessRandomGetAlg FractionalAvgPool FractionalMaxPool
    CudnnRNN CudnnRNNV2 CudnnRNNV3 CudnnRNNBackprop CudnnRNNBackpropV2 CudnnRNNBackpropV3
    """
)

HARMLESS = PURE | PLACEHOLDERS | CHECKS | CONTROL_FLOW | VARIABLES | TABLES | RANDOM
