package gate

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

const maxTokenText = 256 // bytes of a user's name, or of a note

// userName matches the names that a token's user may have. None can be taken for a flag, a group,
// everybody, or two names.
var userName = lazy.Regexp(`^[\pL\pN_][\pL\pM\pN_.@$\\+-]*$`)

// storedKinds gives each of the API's kinds of token its name in the store.
var storedKinds = map[allotv1.TokenKind]string{
	allotv1.TokenKind_TOKEN_KIND_USER:    userKind,
	allotv1.TokenKind_TOKEN_KIND_ADMIN:   userKind,
	allotv1.TokenKind_TOKEN_KIND_WORKER:  workerKind,
	allotv1.TokenKind_TOKEN_KIND_METRICS: metricsKind,
}

// CreateToken makes a token. Its secret is in the reply and nowhere else.
func (g *Gate) CreateToken(ctx context.Context, request *allotv1.CreateTokenRequest) (*allotv1.CreateTokenResponse, error) {
	record, err := describeToken(request)
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	anchor, err := g.Anchor(ctx)
	if err != nil {
		return nil, err
	}
	keys := g.keys.Load()
	token := keys.newToken(anchor.Pin())
	record.ID, record.Hash = string(token.ID), token.Hash()
	if err := g.store.CreateToken(record); err != nil {
		return nil, rpc.StoreError(err)
	}
	keys.keys.Store(record.ID, newKey(record))
	g.log.Info("token created", "token", record.ID, "kind", record.Kind, "user", record.User, "admin", record.Admin, "by", RequestOf(ctx).Caller.Name)
	return &allotv1.CreateTokenResponse{Token: tokenToAPI(record), Text: token.Reveal()}, nil
}

func describeToken(request *allotv1.CreateTokenRequest) (store.Token, error) {
	record := store.Token{
		Kind: storedKinds[request.Kind], Admin: request.Kind == allotv1.TokenKind_TOKEN_KIND_ADMIN,
		User: request.User, Note: request.Note, Created: time.Now().Round(0), // it expires by the wall clock, as stored ones do
	}
	switch {
	case record.Kind == "":
		return record, errors.New("a token is a user's, an administrator's or a worker's, or is for metrics")
	case record.Kind != userKind && record.User != "":
		return record, fmt.Errorf("a %s token has no user", record.Kind)
	case record.Kind == userKind && (len(record.User) > maxTokenText || !userName().MatchString(record.User)):
		return record, fmt.Errorf("%.300q is not a user's name", record.User)
	}
	if len(record.Note) > maxTokenText || strings.ContainsFunc(record.Note, unicode.IsControl) {
		return record, fmt.Errorf("a note is one line of at most %d bytes", maxTokenText)
	}
	if request.Lifetime != nil {
		lifetime := request.Lifetime.AsDuration()
		if lifetime <= 0 || lifetime > job.MaxDuration {
			return record, fmt.Errorf("a token that expires lasts more than 0s and at most %s", job.FormatDuration(job.MaxDuration))
		}
		record.Expires = record.Created.Add(lifetime)
	}
	return record, nil
}

// ListTokens returns every token but those of pools' workers.
func (g *Gate) ListTokens(ctx context.Context, _ *allotv1.ListTokensRequest) (*allotv1.ListTokensResponse, error) {
	records, err := rpc.View(ctx, g.store, store.Reader.Tokens)
	response := new(allotv1.ListTokensResponse)
	for _, record := range records {
		response.Tokens = append(response.Tokens, tokenToAPI(record))
	}
	return response, err
}

// RevokeToken ends a token, and with it the calls that are using it.
func (g *Gate) RevokeToken(ctx context.Context, request *allotv1.RevokeTokenRequest) (*allotv1.RevokeTokenResponse, error) {
	k := g.keys.Load().find(request.Id)
	if k == nil || k.node != "" {
		return nil, rpc.Errorf(connect.CodeNotFound, "no token has that id: `allot token list` shows them")
	}
	if k.valid.Err() == nil {
		if err := g.store.RevokeToken(k.ID, time.Now()); err != nil {
			return nil, rpc.StoreError(err)
		}
		k.revoke()
		g.log.Info("token revoked", "token", k.ID, "by", RequestOf(ctx).Caller.Name)
	}
	// The token may have been the caller's own, in which case ctx has just ended.
	record, err := rpc.View(context.WithoutCancel(ctx), g.store, func(r store.Reader) (store.Token, error) { return r.Token(k.ID) })
	return &allotv1.RevokeTokenResponse{Token: tokenToAPI(record)}, err
}

// GetAuthority returns the certificate that new tokens pin.
func (g *Gate) GetAuthority(ctx context.Context, _ *allotv1.GetAuthorityRequest) (*allotv1.GetAuthorityResponse, error) {
	anchor, err := g.Anchor(ctx)
	if err != nil {
		return nil, err
	}
	return &allotv1.GetAuthorityResponse{Certificate: anchor.PEM(), Name: anchor.Name}, nil
}

func tokenToAPI(record store.Token) *allotv1.Token {
	kind := allotv1.TokenKind_TOKEN_KIND_USER
	switch {
	case record.Kind == workerKind:
		kind = allotv1.TokenKind_TOKEN_KIND_WORKER
	case record.Kind == metricsKind:
		kind = allotv1.TokenKind_TOKEN_KIND_METRICS
	case record.Admin:
		kind = allotv1.TokenKind_TOKEN_KIND_ADMIN
	}
	return &allotv1.Token{
		Id:         record.ID,
		Kind:       kind,
		User:       record.User,
		Note:       record.Note,
		CreateTime: convert.TimeToAPI(record.Created),
		ExpireTime: convert.TimeToAPI(record.Expires),
		RevokeTime: convert.TimeToAPI(record.Revoked),
	}
}
