package main

// #include "boundary.h"
import "C"

import (
	"errors"
	"math"

	"github.com/softverbs/softverbs/internal/mr/blocksig"
	"github.com/softverbs/softverbs/internal/mr/t10dif"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

var (
	blockSizes = [...]int{
		C.MLX5DV_BLOCK_SIZE_512: 512, C.MLX5DV_BLOCK_SIZE_520: 520, C.MLX5DV_BLOCK_SIZE_4048: 4048,
		C.MLX5DV_BLOCK_SIZE_4096: 4096, C.MLX5DV_BLOCK_SIZE_4160: 4160,
	}
	guards = [...]t10dif.Guard{C.MLX5DV_SIG_T10DIF_CRC: t10dif.GuardCRC, C.MLX5DV_SIG_T10DIF_CSUM: t10dif.GuardIP}
	crcs   = [...]struct {
		format blocksig.Format
		ones   C.uint64_t
	}{
		C.MLX5DV_SIG_CRC_TYPE_CRC32:      {blocksig.CRC32, math.MaxUint32},
		C.MLX5DV_SIG_CRC_TYPE_CRC32C:     {blocksig.CRC32C, math.MaxUint32},
		C.MLX5DV_SIG_CRC_TYPE_CRC64_XP10: {blocksig.CRC64XP10, math.MaxUint64},
	}
)

// signatureCaps has a bit for each value of the enumerations.
var signatureCaps = C.struct_mlx5dv_sig_caps{
	block_prot: 1<<C.MLX5DV_SIG_TYPE_T10DIF | 1<<C.MLX5DV_SIG_TYPE_CRC,
	block_size: 1<<len(blockSizes) - 1, t10dif_bg: 1<<len(guards) - 1, crc_type: 1<<len(crcs) - 1,
}

var errSeed = errs.Invalid("a signature's seed is 0 or all ones")

func t10difDomain(dif *C.struct_mlx5dv_sig_t10dif) (d blocksig.Domain, err error) {
	const knownFlags = C.MLX5DV_SIG_T10DIF_FLAG_REF_REMAP | C.MLX5DV_SIG_T10DIF_FLAG_APP_ESCAPE | C.MLX5DV_SIG_T10DIF_FLAG_APP_REF_ESCAPE
	switch {
	case int(dif.bg_type) >= len(guards) || dif.flags&^knownFlags != 0:
		return d, errs.Invalid("a T10-DIF signature has an unknown guard type or flag")
	case dif.bg != 0 && dif.bg != math.MaxUint16:
		return d, errSeed
	}
	return blocksig.Domain{
		Format: blocksig.T10DIF, Guard: guards[dif.bg_type], SeedOnes: dif.bg != 0, AppTag: uint16(dif.app_tag), RefTag: uint32(dif.ref_tag),
		CountRef:     dif.flags&C.MLX5DV_SIG_T10DIF_FLAG_REF_REMAP != 0,
		AppEscape:    dif.flags&C.MLX5DV_SIG_T10DIF_FLAG_APP_ESCAPE != 0,
		AppRefEscape: dif.flags&C.MLX5DV_SIG_T10DIF_FLAG_APP_REF_ESCAPE != 0,
	}, nil
}

func crcDomain(crc *C.struct_mlx5dv_sig_crc) (d blocksig.Domain, err error) {
	switch {
	case int(crc._type) >= len(crcs):
		return d, errs.Invalid("there is no CRC type %d", crc._type)
	case crc.seed != 0 && crc.seed != crcs[crc._type].ones:
		return d, errSeed
	}
	return blocksig.Domain{Format: crcs[crc._type].format, SeedOnes: crc.seed != 0}, nil
}

func signatureDomain(c *C.struct_mlx5dv_sig_block_domain) (d blocksig.Domain, err error) {
	switch {
	case c == nil:
		return d, nil
	case c.sig == nil:
		return d, errNull
	case int(c.block_size) >= len(blockSizes) || c.comp_mask != 0:
		return d, errs.Invalid("a signature's domain has an unknown block size or comp_mask")
	case c.sig_type == C.MLX5DV_SIG_TYPE_T10DIF:
		d, err = t10difDomain((*C.struct_mlx5dv_sig_t10dif)(c.sig))
	case c.sig_type == C.MLX5DV_SIG_TYPE_CRC:
		d, err = crcDomain((*C.struct_mlx5dv_sig_crc)(c.sig))
	default:
		return d, errs.Invalid("there is no signature type %d", c.sig_type)
	}
	d.BlockSize = blockSizes[c.block_size]
	return d, err
}

func signatureConfig(attr *C.struct_mlx5dv_sig_block_attr) (config blocksig.Config, err error) {
	switch {
	case attr == nil || attr.mem == nil && attr.wire == nil:
		return config, errs.Invalid("a signature needs a memory domain, a wire domain or both")
	case attr.flags&^C.MLX5DV_SIG_BLOCK_ATTR_FLAG_COPY_MASK != 0 || attr.comp_mask != 0:
		return config, errs.Invalid("a signature has an unknown flag or comp_mask")
	}
	memory, memoryErr := signatureDomain(attr.mem)
	wire, wireErr := signatureDomain(attr.wire)
	if err := errors.Join(memoryErr, wireErr); err != nil {
		return config, err
	}
	config = blocksig.Config{Memory: memory, Wire: wire, Check: t10dif.Mask(attr.check_mask)}
	switch {
	case attr.flags == 0 || attr.wire == nil: // mlx5_umr_fill_sig_bsf looks at the mask only with a wire domain.
		config.Copy = config.DefaultCopy()
	case config.SameStructure():
		config.Copy = t10dif.Mask(attr.copy_mask)
	default:
		return config, errs.Invalid("a copy mask needs the same signature type and block size in both domains")
	}
	return config, nil
}
