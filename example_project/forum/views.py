from django import forms
from django.shortcuts import get_object_or_404, render

from example_project.forum.models import Category, Post, users


class Scope(forms.Form):
    category = forms.ModelChoiceField(Category.objects.redis_filter(), required=False)
    page = forms.IntegerField(min_value=1, max_value=10**6, required=False)


class Lookup(forms.Form):
    email = forms.EmailField(label="E-mail")


def named(manager, top):
    """A top list with its ids replaced by rows. One that was deleted in between is left out."""
    rows = manager.redis_filter().in_bulk([pk for pk, _ in top])
    return [(rows[pk], total) for pk, total in top if pk in rows]


def latest(posts):
    return posts.select_related("author", "category").order_by("-created")[:10]


def leaders(request):
    form = Scope(request.GET)
    form.full_clean()
    category, page = form.cleaned_data.get("category"), form.cleaned_data.get("page") or 1
    posts = Post.objects.redis_filter(category=category) if category else Post.objects.redis_filter()
    offset = 10 * (page - 1)
    # One more than a page tells whether there is a next.
    tops = {
        "categories": (Category.objects, Post.objects.redis_top("category", 11, offset=offset)),
        "authors": (users, posts.redis_top("author", 11, offset=offset)),
        "liked": (users, posts.redis_top("author", 11, offset=offset, sum="likes")),
    }
    context = {name: named(manager, top[:10]) for name, (manager, top) in tops.items()}
    context |= {"posts": latest(posts), "has_next": any(top[10:] for _, top in tops.values())}
    return render(request, "forum.html", {**context, "category": category, "page": page, "offset": offset})


def member(request, username):
    author = get_object_or_404(users.redis_filter(), username=username)
    posts = Post.objects.redis_filter(author=author)
    rank = Post.objects.redis_rank("author", author.pk)
    context = {"author": author, "rank": rank, "count": posts.count(), "posts": latest(posts)}
    return render(request, "member.html", context)


def lookup(request):
    form = Lookup(request.GET or {"email": "User7@example.com"})
    found = users.redis_filter(email__iexact=form.cleaned_data["email"]) if form.is_valid() else []
    return render(request, "users.html", {"form": form, "found": found})
