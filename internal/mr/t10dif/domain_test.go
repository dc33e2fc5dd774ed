package t10dif

import "testing"

func TestCheckFollowsTheTypeAndTheMask(t *testing.T) {
	data := []byte("123456789")
	const good, bad = 0xD0DB, 0xD0DA
	for name, test := range map[string]struct {
		kind       Type
		guard, app uint16
		ref        uint32
		mask       Mask
		want       Kind
	}{
		"type 1 counts blocks, and wraps":   {Type1, good, 0x1200, 1, CheckAll, 0},
		"type 2 counts blocks":              {Type2, good, 0x1200, 0xFFFFFFFE, CheckAll, BadRef},
		"type 3 doesn't count":              {Type3, good, 0x1200, 0xFFFFFFFE, CheckAll, 0},
		"guard comes first":                 {Type1, bad, 0, 0, CheckAll, BadGuard},
		"reference comes second":            {Type1, good, 0, 0, CheckAll, BadRef},
		"unchecked fields":                  {Type1, bad, 0x1200, 0, CheckApp, 0},
		"unchecked byte":                    {Type1, bad, 0x1200, 1, 0xBF, 0},
		"ignored application bits":          {Type1, good, 0x120F, 1, CheckAll, 0},
		"checked application bits":          {Type1, good, 0x1210, 1, CheckAll, BadApp},
		"type 1 escape":                     {Type1, bad, 0xFFFF, 0, CheckAll, 0},
		"type 2 escape":                     {Type2, bad, 0xFFFF, 0, CheckAll, 0},
		"type 3 escape":                     {Type3, bad, 0xFFFF, 0xFFFFFFFF, CheckAll, 0},
		"type 3 needs both escape values":   {Type3, bad, 0xFFFF, 0, CheckAll, BadGuard},
		"reference alone doesn't escape it": {Type3, bad, 0, 0xFFFFFFFF, CheckAll, BadGuard},
	} {
		domain, tag := Domain{Type: test.kind, AppTag: 0x1200, AppIgnore: 0x000F, RefTag: 0xFFFFFFFE}, make(Tag, TagSize)
		tag.Set(test.guard, test.app, test.ref)
		if got, failed := domain.Check(tag, data, 3, test.mask); got.Kind != test.want || failed != (test.want != 0) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestTagIsBigEndian(t *testing.T) {
	tag := make(Tag, TagSize)
	(&Domain{Type: Type1, AppTag: 0x0102, RefTag: 0x03040500}).Generate(tag, []byte("123456789"), 6)
	if string(tag) != "\xD0\xDB\x01\x02\x03\x04\x05\x06" {
		t.Fatalf("%x", []byte(tag))
	}
}
