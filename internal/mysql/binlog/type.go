package binlog

import "strconv"

// Type is the kind of an event.
type Type uint8

// The event types that MySQL 5.7 and later write or send.
const (
	TypeQuery             Type = 2
	TypeStop              Type = 3
	TypeRotate            Type = 4
	TypeIntvar            Type = 5
	TypeAppendBlock       Type = 9
	TypeDeleteFile        Type = 11
	TypeRand              Type = 13
	TypeUserVar           Type = 14
	TypeFormatDescription Type = 15
	TypeXID               Type = 16
	TypeBeginLoadQuery    Type = 17
	TypeExecuteLoadQuery  Type = 18
	TypeTableMap          Type = 19
	TypeWriteRowsV1       Type = 23
	TypeUpdateRowsV1      Type = 24
	TypeDeleteRowsV1      Type = 25
	TypeIncident          Type = 26
	TypeHeartbeat         Type = 27
	TypeIgnorable         Type = 28
	TypeRowsQuery         Type = 29
	TypeWriteRows         Type = 30
	TypeUpdateRows        Type = 31
	TypeDeleteRows        Type = 32
	TypeGTID              Type = 33
	TypeAnonymousGTID     Type = 34
	TypePreviousGTIDs     Type = 35
	TypeViewChange        Type = 37
	TypeXAPrepare         Type = 38
	TypePartialUpdateRows Type = 39
	TypePayload           Type = 40
	TypeHeartbeatV2       Type = 41
	TypeTaggedGTID        Type = 42
)

var typeNames = map[Type]string{
	TypeQuery: "Query", TypeStop: "Stop", TypeRotate: "Rotate", TypeIntvar: "Intvar",
	TypeAppendBlock: "Append_block", TypeDeleteFile: "Delete_file", TypeRand: "RAND",
	TypeUserVar: "User var", TypeFormatDescription: "Format_desc", TypeXID: "Xid",
	TypeBeginLoadQuery: "Begin_load_query", TypeExecuteLoadQuery: "Execute_load_query",
	TypeTableMap: "Table_map", TypeWriteRowsV1: "Write_rows_v1", TypeUpdateRowsV1: "Update_rows_v1",
	TypeDeleteRowsV1: "Delete_rows_v1", TypeIncident: "Incident", TypeHeartbeat: "Heartbeat",
	TypeIgnorable: "Ignorable", TypeRowsQuery: "Rows_query", TypeWriteRows: "Write_rows",
	TypeUpdateRows: "Update_rows", TypeDeleteRows: "Delete_rows", TypeGTID: "Gtid",
	TypeAnonymousGTID: "Anonymous_Gtid", TypePreviousGTIDs: "Previous_gtids",
	TypeViewChange: "View_change", TypeXAPrepare: "XA_prepare",
	TypePartialUpdateRows: "Update_rows_partial", TypePayload: "Transaction_payload",
	TypeHeartbeatV2: "Heartbeat_v2", TypeTaggedGTID: "Gtid_tagged_log_event",
}

// String returns the name that SHOW BINLOG EVENTS uses, or the number.
func (t Type) String() string {
	if name, ok := typeNames[t]; ok {
		return name
	}
	return strconv.Itoa(int(t))
}

// OpensTransaction reports whether t is one of the three GTID events.
func (t Type) OpensTransaction() bool {
	return t == TypeGTID || t == TypeAnonymousGTID || t == TypeTaggedGTID
}

// HoldsRows reports whether t carries row images under a table id.
func (t Type) HoldsRows() bool {
	return t >= TypeWriteRows && t <= TypeDeleteRows ||
		t >= TypeWriteRowsV1 && t <= TypeDeleteRowsV1 || t == TypePartialUpdateRows
}
