package server

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/server/store"
)

const maxTokenText = 256 // bytes of a user's name, or of a note

// userName cannot be taken for a flag, a group, everybody, or two names.
var userName = lazy.Regexp(`^[\pL\pN_][\pL\pM\pN_.@$\\+-]*$`)

// tokenService implements allotv1.TokenServiceHandler, whose comments are the contract.
type tokenService struct{ *Server }

func (t tokenService) CreateToken(ctx context.Context, request *allotv1.CreateTokenRequest) (*allotv1.CreateTokenResponse, error) {
	record, err := describeToken(request)
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	anchor, err := t.anchor(ctx)
	if err != nil {
		return nil, err
	}
	keys, err := t.keyring(ctx)
	if err != nil {
		return nil, err
	}
	token := auth.NewToken(anchor.Pin())
	for keys.find(string(token.ID)) != nil {
		token = auth.NewToken(anchor.Pin())
	}
	record.ID, record.Hash = string(token.ID), token.Hash()
	if err := t.store.CreateToken(record); err != nil {
		return nil, storeFailure(err)
	}
	keys.add(record)
	t.log.Info("token created", "token", record.ID, "kind", record.Kind, "user", record.User, "admin", record.Admin, "by", requestOf(ctx).caller.Name)
	return &allotv1.CreateTokenResponse{Token: tokenToAPI(record), Text: token.Reveal()}, nil
}

func describeToken(request *allotv1.CreateTokenRequest) (store.Token, error) {
	record := store.Token{Kind: userKind, User: request.User, Note: request.Note, Created: wallTime()}
	switch request.Kind {
	case allotv1.TokenKind_TOKEN_KIND_USER, allotv1.TokenKind_TOKEN_KIND_ADMIN:
		record.Admin = request.Kind == allotv1.TokenKind_TOKEN_KIND_ADMIN
		if len(record.User) > maxTokenText || !userName().MatchString(record.User) {
			return record, fmt.Errorf("%.300q is not a user's name", record.User)
		}
	case allotv1.TokenKind_TOKEN_KIND_WORKER:
		record.Kind = workerKind
		if record.User != "" {
			return record, errors.New("a worker token has no user")
		}
	case allotv1.TokenKind_TOKEN_KIND_METRICS:
		record.Kind = metricsKind
		if record.User != "" {
			return record, errors.New("a metrics token has no user")
		}
	default:
		return record, errors.New("a token is a user's, an administrator's or a worker's, or is for metrics")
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

func (t tokenService) ListTokens(ctx context.Context, _ *allotv1.ListTokensRequest) (*allotv1.ListTokensResponse, error) {
	records, err := view(ctx, t.store, store.Reader.Tokens)
	response := new(allotv1.ListTokensResponse)
	for _, record := range records {
		response.Tokens = append(response.Tokens, tokenToAPI(record))
	}
	return response, err
}

func (t tokenService) RevokeToken(ctx context.Context, request *allotv1.RevokeTokenRequest) (*allotv1.RevokeTokenResponse, error) {
	keys, err := t.keyring(ctx)
	if err != nil {
		return nil, err
	}
	k := keys.find(request.Id)
	if k == nil || k.node != "" {
		return nil, errorf(connect.CodeNotFound, "no token has that id: `allot token list` shows them")
	}
	if k.valid.Err() == nil {
		if err := t.store.RevokeToken(k.ID, wallTime()); err != nil {
			return nil, storeFailure(err)
		}
		k.revoke()
		t.log.Info("token revoked", "token", k.ID, "by", requestOf(ctx).caller.Name)
	}
	// The token may have been the caller's own.
	record, err := view(context.WithoutCancel(ctx), t.store, func(r store.Reader) (store.Token, error) { return r.Token(k.ID) })
	return &allotv1.RevokeTokenResponse{Token: tokenToAPI(record)}, err
}

func (t tokenService) GetAuthority(ctx context.Context, _ *allotv1.GetAuthorityRequest) (*allotv1.GetAuthorityResponse, error) {
	anchor, err := t.anchor(ctx)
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
