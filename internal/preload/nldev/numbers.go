package nldev

// These numbers are those of Linux's <rdma/rdma_netlink.h>.

// A message's type is a client and a command.
const (
	client      = 5
	commandBits = 10
)

type command uint16

const (
	cmdGet           command = 1
	cmdPortGet       command = 5
	cmdSysGet        command = 6
	cmdResGet        command = 9
	cmdResQPGet      command = 10
	cmdResCMIDGet    command = 11
	cmdResCQGet      command = 12
	cmdResMRGet      command = 13
	cmdResPDGet      command = 14
	cmdGetChardev    command = 15
	cmdStatGet       command = 17
	cmdResContextGet command = 22
	cmdResSRQGet     command = 23
	cmdStatGetStatus command = 24
)

type attribute uint16

const (
	attrDevIndex       attribute = 1
	attrDevName        attribute = 2
	attrPortIndex      attribute = 3
	attrCapFlags       attribute = 4
	attrFirmware       attribute = 5
	attrNodeGUID       attribute = 6
	attrSysImageGUID   attribute = 7
	attrPortState      attribute = 12
	attrPortPhysState  attribute = 13
	attrNodeType       attribute = 14
	attrSummary        attribute = 15
	attrSummaryEntry   attribute = 16
	attrSummaryName    attribute = 17
	attrSummaryCount   attribute = 18
	attrQPs            attribute = 19
	attrQPEntry        attribute = 20
	attrLocalQPN       attribute = 21
	attrRemoteQPN      attribute = 22
	attrReceivePSN     attribute = 23
	attrSendPSN        attribute = 24
	attrMigrationState attribute = 25
	attrType           attribute = 26
	attrState          attribute = 27
	attrPID            attribute = 28
	attrCMIDs          attribute = 30
	attrCMIDEntry      attribute = 31
	attrPortSpace      attribute = 32
	attrSourceAddr     attribute = 33
	attrDestAddr       attribute = 34
	attrCQs            attribute = 35
	attrCQEntry        attribute = 36
	attrCQDepth        attribute = 37
	attrUsers          attribute = 38
	attrMRs            attribute = 40
	attrMREntry        attribute = 41
	attrMRLength       attribute = 45
	attrPDs            attribute = 46
	attrPDEntry        attribute = 47
	attrNetdevIndex    attribute = 50
	attrNetdevName     attribute = 51
	attrPDN            attribute = 60
	attrCQN            attribute = 61
	attrMRN            attribute = 62
	attrCMIDN          attribute = 63
	attrContextN       attribute = 64
	attrNetnsMode      attribute = 66
	attrProtocol       attribute = 67
	attrChardevType    attribute = 69
	attrChardevName    attribute = 70
	attrChardevABI     attribute = 71
	attrChardev        attribute = 72
	attrStatMode       attribute = 74
	attrStatResource   attribute = 75
	attrCounters       attribute = 80
	attrCounterEntry   attribute = 81
	attrCounterName    attribute = 82
	attrCounterValue   attribute = 83
	attrContexts       attribute = 86
	attrContextEntry   attribute = 87
	attrSRQs           attribute = 88
	attrSRQEntry       attribute = 89
	attrSRQN           attribute = 90
	attrCopyOnFork     attribute = 93
	attrCounterIndex   attribute = 94
)
